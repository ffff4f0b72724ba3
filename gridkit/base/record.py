"""Plain records that travel as JSON. Importing dataclasses would cost each command 15 ms."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda kind: kind


@dataclass_transform(kw_only_default=True, eq_default=False)
class Record:
    """A subclass declares its fields, with any defaults, as class attributes.

    The type checker holds each constructor call to them. `vars(record)` has only the fields that
    were set, and that is what gets stored. So a stored record's defaults are part of its format.
    """

    def __init__(self, **fields: object) -> None:
        self.__dict__ = fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

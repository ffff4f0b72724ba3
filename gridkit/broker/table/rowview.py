"""One row of the resources as an ad whose columns are loaded only when an expression asks."""

from __future__ import annotations

from collections.abc import Mapping

from gridkit.classad import ClassAd, Expr

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from gridkit.broker.table.resources import Resources


class RowView(Mapping[str, tuple[str, Expr]]):
    """One row as the entries of an ad."""

    def __init__(self, resources: Resources, row: int) -> None:
        self._resources = resources
        self._row = row

    def ad(self) -> ClassAd:
        """The row as an ad that can be evaluated, but not changed or copied."""
        return ClassAd.from_entries(self)  # type: ignore[arg-type]

    def __contains__(self, key: object) -> bool:
        return key in self._resources.names and self._cell(str(key)) is not None

    def __getitem__(self, key: str) -> tuple[str, Expr]:
        cell = self._cell(key)
        if cell is None:
            raise KeyError(key)
        return self._resources.names[key], cell

    def __iter__(self) -> Iterator[str]:
        return filter(self._cell, self._resources.names)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _cell(self, key: str) -> Expr | None:
        column = self._resources.attribute(key)
        return column.cell(column.codes[self._row])

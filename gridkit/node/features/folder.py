"""Writing a folder of features."""

from __future__ import annotations

from gridkit.base.files import remove_file, write_atomically

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    Values = Mapping[str, "str | float | None"]


class FeatureFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._written: dict[str, str | float | None] = {}

    def update(self, values: Values) -> None:
        """Write, in order, the keys that differ from the last call's. None removes a key."""
        for key, value in values.items():
            if key in self._written and self._written[key] == value:
                continue
            if value is None:
                remove_file(f"{self.path}/{key}")
            else:
                write_atomically(f"{self.path}/{key}", _content(value), durable=False, mode=0o644)
            self._written[key] = value


def _content(value: str | float) -> bytes:
    if isinstance(value, float):
        value = f"{value:.4f}".rstrip("0").rstrip(".")  # some readers take no exponent
    return b"" if value == "" else f"{value}\n".encode()

"""A record as one `field: value` line for each field."""

from __future__ import annotations

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from gridkit.base.answers import Account


def account_lines(records: Iterable[Account]) -> Iterator[str]:
    for record in records:
        width = max(map(len, record)) + 1
        for field, value in record.items():
            if field == "versions":  # for gk-run --resume
                continue
            if isinstance(value, list):
                value = " ".join(map(str, value))
            elif isinstance(value, bool):
                value = "yes" if value else "no"
            shown = "-" if value in (None, "") else printable(str(value))
            yield f"{field.replace('_', ' ') + ':':<{width}} {shown}"

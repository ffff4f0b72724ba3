"""One condition of a match, as explanations show it."""

from __future__ import annotations

from gridkit.base.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.classad import Expr

_LONGEST_LABEL = 200


def shortened(text: str) -> str:
    """Text from a job or a CE, made fit for one line of a message."""
    return printable(text if len(text) <= _LONGEST_LABEL else text[:_LONGEST_LABEL] + "...")


class Clause:
    """One condition of a match, and the rows that meet it, of which Resources.ids names the CEs.

    `expr` is None for a condition that is not a ClassAd expression; `reads` then has the attributes
    that it looks at. The job's author can change a clause that is the job's `own`.
    """

    def __init__(
        self,
        label: str,
        rows: int,
        expr: Expr | None = None,
        *,
        own: bool = False,
        reads: Sequence[str] = (),
        hints: Sequence[str] = (),
    ) -> None:
        self.label = shortened(label)
        self.rows = rows
        self.expr = expr
        self.own = own
        self.reads = reads
        self.hints = hints

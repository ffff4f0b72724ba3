"""The cells of a column that hold nested ads. Being large and seldom read, they are pickled."""

from __future__ import annotations

from gridkit.classad.tree import List, NestedAd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.classad import Expr

# The cells of a block share their parts, and are unpickled together.
_BLOCK = 50


def is_nested(cell: Expr | None) -> bool:
    return type(cell) is NestedAd or (
        type(cell) is List and bool(cell[2]) and type(cell[2][0]) is NestedAd
    )


class NestedCells:
    """A sequence of cells. `load` gives a block of the first `count`, if there are any."""

    def __init__(self, count: int = 0, load: Callable[[int], bytes] | None = None) -> None:
        self.count = count
        self._pickles: dict[int, bytes] = {}
        self._load = load or self._pickles.__getitem__
        self._open: dict[int, list[Expr]] = {}

    @property
    def blocks(self) -> int:
        return -(-self.count // _BLOCK)

    def __getitem__(self, index: int) -> Expr:
        block, place = divmod(index, _BLOCK)
        if block not in self._open:
            from pickle import loads

            self._open[block] = loads(self._load(block))
        return self._open[block][place]

    def append(self, cell: Expr) -> None:
        self._open.setdefault(self.count // _BLOCK, []).append(cell)
        self.count += 1

    def shrink(self) -> None:
        """Keep the full blocks only as pickles."""
        for block in [block for block, cells in self._open.items() if len(cells) == _BLOCK]:
            self._pickles[block] = self.pickled(block)
            del self._open[block]

    def pickled(self, block: int) -> bytes:
        import pickle

        return pickle.dumps(self._open[block]) if block in self._open else self._load(block)

"""How large, deep and costly an ad may be. classad(7) states these figures."""

from __future__ import annotations

from gridkit.base import text
from gridkit.base.errors import BadInput

MAX_AD_SIZE = text.MAX_AD_SIZE
MAX_NESTING = 150
MAX_EVALUATION_DEPTH = 250
MAX_STEPS = 500_000
MAX_STRING_SIZE = 1 << 20
MAX_PATTERN_SIZE = 20_000
MAX_PATTERN_NESTING = 30

# Copying or comparing this many characters takes no longer than evaluating one node.
CHARACTERS_PER_STEP = 64


class LimitExceeded(BadInput):
    """An ad is too large, too deeply nested, or takes too much work to evaluate."""


class Budget:
    """The work that an evaluation may still do. A step takes about half a microsecond."""

    __slots__ = ("allowed", "left")

    def __init__(self, steps: int = MAX_STEPS) -> None:
        self.allowed = self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise LimitExceeded(f"evaluation takes more than the limit of {self.allowed:,} steps")


def check_string_size(size: int) -> None:
    """Call this before making a string that may be much longer than its ingredients."""
    if size > MAX_STRING_SIZE:
        raise LimitExceeded(f"a string grows beyond the limit of {MAX_STRING_SIZE:,} characters")

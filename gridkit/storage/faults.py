"""The ways in which a transfer fails."""

from __future__ import annotations

MISSING = "is missing"
FORBIDDEN = "is forbidden"
DOWN = "is on a server that is down"
DAMAGED = "was damaged on its way"
UNTRUSTED = "is on a server whose certificate is not trusted"
UNLISTED = "is on a host that the site does not list"
REFUSED = "was refused by its server"
FULL = "found no room on its server"
TOO_LARGE = "is over the disk cap"
EXISTS = "would replace another file"
BUSY = "is being written by another workunit"


class TransferFailed(Exception):
    """`kind` follows "an input" or "an output". `detail` holds no credential."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind, self.detail = kind, detail

    @property
    def may_pass(self) -> bool:
        return self.kind in (DOWN, DAMAGED, BUSY)


class NoClient(Exception):
    """The node lacks the program for a protocol."""


class Abandoned(Exception):
    """Nobody wants the transfer any more."""


# Servers give one code for many faults, so their words decide. The first that fits counts.
_WORDS = (
    (UNTRUSTED, ("could not verify credential", "certificate verify failed", "tls error")),
    (FULL, ("no space left", "quota exceeded")),
    (FORBIDDEN, ("permission denied", "read/only", "read-only", "not permitted", "[3010]")),
    (FORBIDDEN, ("auth failed", "login incorrect", "proxy", "credential")),
    (MISSING, ("no such file", "[3011]", "path_not_found")),
    (REFUSED, ("is a directory", "not a directory", "name too long")),
    (DAMAGED, ("checksum error",)),
)


def kind_of(message: str, otherwise: str) -> str:
    said = message.lower()
    return next((kind for kind, words in _WORDS if any(w in said for w in words)), otherwise)

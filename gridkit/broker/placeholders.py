"""The numbers that a site publishes when its real ones are missing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.broker.table.attribute import Attribute
    from gridkit.broker.table.resources import Resources

_STATES = {
    "gluecestatewaitingjobs": 444444,
    "gluecestateestimatedresponsetime": 2146660842,
    "gluecestateworstresponsetime": 2146660842,
}
NO_LIMIT = 999999999
# Rows of fours or nines, and the largest numbers of 32 bits.
_LIMITS = frozenset(
    (
        *(int(digit * size) for digit in "49" for size in range(6, 13)),
        99999,
        2146660842,
        2**31 - 1,
        2**32 - 1,
    )
)
_LIMIT_PREFIX = "gluecepolicy"


def unknown_state_rows(resources: Resources) -> int:
    """The rows whose state is a placeholder."""
    rows = 0
    for key, number in _STATES.items():
        if key in resources.names:
            rows |= resources.attribute(key).equal_to(number)
    return rows


def is_unknown_state(name: str, number: float) -> bool:
    return _STATES.get(name.lower()) == number


def placeholder_rows(attribute: Attribute) -> int:
    """The rows in which this attribute is a policy limit, and a placeholder."""
    rows = 0
    if attribute.name.lower().startswith(_LIMIT_PREFIX):
        for number in _LIMITS:
            rows |= attribute.equal_to(number)
    return rows


def is_placeholder(value: object) -> bool:
    return type(value) is int and value in _LIMITS


def real_figure(value: object) -> int:
    """A published count or limit; 0 if it is missing, absurd or a placeholder."""
    is_sound = type(value) is int and 0 < value < NO_LIMIT // 60 and not is_placeholder(value)
    return value if is_sound and isinstance(value, int) else 0

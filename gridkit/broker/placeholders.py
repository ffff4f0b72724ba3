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
_LIMIT = 999999999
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
    return attribute.equal_to(_LIMIT) if attribute.name.lower().startswith(_LIMIT_PREFIX) else 0

"""What has happened to the CEs from one look to the next, as lines for a log."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from gridkit.flow.ces.elements import Element

_UP, _CLOSED, _RESTED = "is up", "is closed", "is rested, after failing many attempts in a row"


class StateChanges:
    def __init__(self) -> None:
        self._states: dict[str, str] | None = None
        self._published: set[str] = set()

    def since_last_look(self, elements: Sequence[Element]) -> list[str]:
        """The first look tells only of troubles, so that cron hears nothing when all is well."""
        before, now = self._states, {each.name: _state(each) for each in elements}
        published, self._published = self._published, {e.name for e in elements if e.published_for}
        self._states = now
        if before is None:
            before = {name: each for name, each in now.items() if each in (_UP, _CLOSED, _RESTED)}
        # Published CEs come and go by the hundred.
        before = dict.fromkeys(self._published, _UP) | before
        gone = dict.fromkeys(sorted(before.keys() - now.keys() - published), "was removed")
        return [
            f"{name}: {each}" for name, each in (now | gone).items() if each != before.get(name)
        ]


def _state(element: Element) -> str:
    if not element.is_open:
        return _CLOSED
    return element.trouble or (_RESTED if element.is_rested() else _UP)

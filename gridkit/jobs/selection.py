"""Choosing jobs by owner, subproject, app and state, from their status records."""

from __future__ import annotations

from gridkit.base.errors import BadInput, is_error, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from gridkit.base.answers import ActionNote, JobStatus, StatusOrError

SELECTORS = {"owner": "NICK", "subproject": "NAME", "app": "NAME", "state": "STATE"}

_ENDED = ("done", "failed", "cancelled")
_STATES = ("queued", "waiting", "running", "held", *_ENDED)
_DONE = {"cancel": "cancelled", "hold": "held", "release": "released"}


class Selection:
    """A job must fit every selector that is given, each a list of values between commas."""

    def __init__(self, options: Mapping[str, str | None]) -> None:
        self.wanted = {
            name: {value.strip() for value in text.split(",")}
            for name in SELECTORS
            if (text := options.get(name)) is not None
        }
        for name, values in self.wanted.items():
            if "" in values:  # as from an unset variable, which must not mean all jobs
                raise BadInput(f"--{name} has an empty value")
        for state in sorted(self.wanted.get("state", set()).difference(_STATES)):
            raise BadInput(
                f"there is no state {printable(state[:40])}; there are {', '.join(_STATES)}"
            )

    def of(self, records: Iterable[StatusOrError]) -> Iterator[StatusOrError]:
        """The jobs that fit, and the errors. To select by app, the records need their `apps`."""
        return (each for each in records if is_error(each) or self._fits(each))

    def _fits(self, job: JobStatus) -> bool:
        apps = job.get("apps", [])
        values = {
            "owner": [job["owner"]],
            "subproject": [job["subproject"]],
            "app": [*apps, *(f"{job['subproject']}/{app}" for app in apps)],
            "state": [job["state"]],
        }
        return all(wanted.intersection(values[name]) for name, wanted in self.wanted.items())


def applies_to(action: str, job: JobStatus, *, has_changes: bool = False) -> bool:
    """Whether the action would change the job. With changes, a retry is for waiting work too."""
    state, has_failures = job["state"], job["counts"]["failed"] > 0
    if has_changes and state not in _ENDED:
        return True
    return {
        "cancel": state not in _ENDED,
        "hold": state not in (*_ENDED, "held"),
        "release": state == "held",
        "retry": has_failures and state != "cancelled",
        "resume": has_failures or state in ("failed", "cancelled"),
    }[action]


def outcome_line(action: str, answer: ActionNote) -> str:
    return printable(answer["note"]) or f"{_DONE.get(action, 'retried')} {answer['id']}"


def nothing_selected(action: str) -> str:
    return f"no selected job can be {_DONE.get(action, 'retried')}; nothing was done"

"""Running the notifications that jobs have asked for: at least once, and in the background."""

from __future__ import annotations

from gridkit.base.errors import BadInput, printable
from gridkit.base.files import remove_file
from gridkit.flow.hooks.calls import BackgroundCall, claim
from gridkit.state.store import log
from gridkit.state.tables import jobs, notices, registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gridkit.base.unix.locks import Lock
    from gridkit.flow.scope import WholeSite
    from gridkit.flow.site import Site
    from gridkit.state.tables.jobs import JobRow
    from gridkit.state.tables.notices import Notice

RETRY_AFTER = (10, 60, 600, 3600)  # seconds

_AT_ONCE = 8
_DEFAULT_TIMEOUT = 30


class Notifier:
    """A job's notifications run one at a time."""

    def __init__(self, site: Site, scope: WholeSite, wake: Callable[[], None]) -> None:
        self._site = site
        self._store = site.store
        self._wake = wake
        self._only = scope.only_job
        self.calls: dict[int, _Notification] = {}  # by job key

    def step(self, put_results_in_place: Callable[[], None]) -> bool:
        """Note how calls have ended and start those that are due. Never waits for one."""
        progress = self.record_ended()
        if len(self.calls) < _AT_ONCE and (due := notices.due(self._store, self._only, 100)):
            put_results_in_place()
            for notice in due:
                if notice.job not in self.calls and len(self.calls) < _AT_ONCE:
                    self._start(notice)
        return progress

    def _start(self, notice: Notice) -> None:
        if not (lock := claim(f"{self._site.layout.notifying}/{notice.job}")):
            return
        job = jobs.by_key(self._store, notice.job)
        # Another dispatcher may have run it before this one had the lock.
        if job and job.stop != jobs.ERASED and notices.is_unchanged(self._store, notice):
            self.calls[job.key] = _Notification(lock, self._wake, notice)
            self.calls[job.key].variables.update(self._variables(job, notice))
            self.calls[job.key].name = f"the notification {notice.name} of {job.id}"
            self.calls[job.key].start()
        else:
            _unlock(lock)

    def _variables(self, job: JobRow, notice: Notice) -> dict[str, str]:
        from gridkit.flow.hooks.programs import job_variables

        scientist = registry.find(self._store, registry.Scientist, job.owner)
        return {
            **job_variables(self._site.layout, job),
            "GRIDKIT_STATE": notice.state,
            "GRIDKIT_REASON": printable(notice.reason.partition("\n")[0]),
            "GRIDKIT_DONE": str(job.done),
            "GRIDKIT_FAILED": str(job.failed),
            "GRIDKIT_EMAIL": printable(scientist.email) if scientist else "",
        }

    def record_ended(self) -> bool:
        if not (ended := [call for call in self.calls.values() if call.ended]):
            return False
        with self._store:
            for call in ended:
                if call.abandoned and call.error:
                    continue  # it stays owed
                if notices.is_unchanged(self._store, call.notice):  # or else its job is erased
                    self._conclude(
                        call.notice, (str(call.error) or repr(call.error)) if call.error else ""
                    )
        for call in ended:
            _unlock(self.calls.pop(call.notice.job).lock)
        return True

    def _conclude(self, notice: Notice, failure: str) -> None:
        what = f"{notice.name} ({notice.state})"
        if not failure:
            notices.remove(self._store, notice)
            log(self._store, notice.job, "notified", what)
            return
        wait = RETRY_AFTER[notice.tries] if notice.tries < len(RETRY_AFTER) else None
        notices.put_off(self._store, notice, wait)
        event = "notification failed" if wait else "notification given up"
        log(self._store, notice.job, event, f"{what}: {failure}")


class _Notification(BackgroundCall):
    def __init__(self, lock: Lock, wake: Callable[[], None], notice: Notice) -> None:
        super().__init__(lock, wake)
        self.notice = notice

    def work(self) -> None:
        from gridkit.flow.configuration import notifications
        from gridkit.flow.hooks import programs

        try:
            settings = notifications().get(self.notice.name)
        except BadInput:
            # The scientist reads this, and the line at fault is not theirs to see.
            raise programs.ProgramFailed("gridkit.conf has an error") from None
        if settings is None:
            raise programs.ProgramFailed("the site no longer has this notification")
        variables = self.variables
        programs.call(
            [*settings["command"], variables["GRIDKIT_JOB_ID"], self.notice.state],
            variables["GRIDKIT_HOME"],
            variables,
            settings.get("timeout", _DEFAULT_TIMEOUT),
            lambda: self.abandoned,
        )


def _unlock(lock: Lock) -> None:
    remove_file(lock.path)
    lock.release()

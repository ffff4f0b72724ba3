"""A shared folder as the agent sees it: where it is, and whether it is in trouble."""

from __future__ import annotations

import contextlib
import os
import time

from gridkit.backends.batch.agent_folder import is_due, touch
from gridkit.backends.batch.place import LinkCut, LinkDown, SharedPaths
from gridkit.base.files import list_folder, read_file, remove_file, write_atomically
from gridkit.base.unix.wakeup import wake_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from gridkit.backends.activity import Wait
    from gridkit.backends.batch.agent.worker import Worker
    from gridkit.backends.batch.agent_folder import MirrorFolder
    from gridkit.backends.batch.place import Place, Progress

_CHECK_SECONDS = 5.0


class WatchedFolder:
    """`worker` is the mirror, in whose activity all waits for the folder show."""

    def __init__(self, place: Place, folder: MirrorFolder, site: str, worker: Worker) -> None:
        self.place, self.worker = place, worker
        self.paths = SharedPaths(folder.shared, site)
        self.what = f"the shared folder {place.prefix}{folder.shared}"
        self.trouble = self.fault = ""  # at the last check, and since then
        self.last_news = 0.0
        self._folder = folder
        self._checked = 0.0
        self._is_cut_off = False

    def waiting(self) -> Wait:
        return self.worker.activity.waiting_for(self.what)

    def tell(self) -> None:
        """Wake the dispatcher."""
        self.last_news = time.monotonic()
        wake_all(self.worker.wakeup_folder)

    @contextlib.contextmanager
    def noting_faults(self) -> Iterator[None]:
        """A fault is the CE's trouble until the next check. The work is tried again meanwhile."""
        try:
            yield
        except LinkCut:
            self.last_news = time.monotonic()  # it is trouble only if the next login fails
        except OSError as error:
            where = "" if isinstance(error, LinkDown) else f"{error.filename or self.what}: "
            self.fault = f"{where}{error.strerror}"
            with contextlib.suppress(OSError):
                self._publish_trouble(self.trouble or self.fault)

    def _publish_trouble(self, trouble: str) -> None:
        is_news = os.fsencode(trouble) != read_file(self._folder.trouble)
        write_atomically(self._folder.trouble, os.fsencode(trouble), durable=False)
        if is_news:
            self.tell()

    def check(self, stage_runner: Callable[[str, Progress], None]) -> None:
        """If that is due. A set-up also asks for a runner to be staged."""
        folder, runner = self._folder, os.fsdecode(read_file(self._folder.set_up_now))
        is_asked = os.path.exists(folder.set_up_now) or os.path.exists(folder.check_now)
        if not is_asked and not is_due(self._checked, 1 if self._is_cut_off else _CHECK_SECONDS):
            return
        with self.waiting() as wait:
            self.trouble = self._prepare(create=bool(runner))
            try:
                if runner and not self.trouble:
                    stage_runner(runner, wait.progress)
            except LinkCut:
                raise
            except OSError as error:
                self.trouble = f"{self.what}: {error.strerror}"
            is_first = not (self._checked or self.trouble or self.place.prefix)
            inputs = self.place.listing(self.paths.inputs) if is_first else []
        for job_id in set(inputs).difference(list_folder(folder.to_unstage)):
            touch(f"{folder.staged}/{job_id}")  # the released version kept no such list
        self._publish_trouble(self.trouble or self.fault)
        self._checked, self.fault = time.time(), ""
        remove_file(folder.check_now)
        if runner or not read_file(folder.set_up_now):
            remove_file(folder.set_up_now)

    def check_again(self) -> None:
        with self.waiting():
            self.trouble = self._prepare()
        self._publish_trouble(self.trouble)

    def _prepare(self, *, create: bool = False) -> str:
        try:
            if self.paths.shared.startswith("~"):
                shared = f"{self.place.home()}{self.paths.shared[1:]}"
                self.paths = SharedPaths(shared, self.paths.site)
            trouble = self.place.prepare(self.paths, create=create)
        except LinkCut:
            raise
        except LinkDown as error:
            self._is_cut_off = True
            return str(error)
        if self._is_cut_off:  # the faults that it caused are over
            self._is_cut_off, self.fault = False, ""
        return trouble

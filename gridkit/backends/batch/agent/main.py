"""The process that waits for a cluster and its shared folders, so that no command ever does.

There is one at a time for a cluster. It stays while bundles are out, and may be killed at any
moment. Its tracker runs the batch system's commands, and it has a mirror for each shared folder.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import threading

from gridkit.backends.batch.agent.mirror import Mirror
from gridkit.backends.batch.agent.tracker import Tracker
from gridkit.backends.batch.agent.worker import Followed
from gridkit.backends.batch.agent_folder import ClusterAgentFolder, MirrorFolder, touch
from gridkit.backends.batch.place import commands_at
from gridkit.backends.batch.this_host import ThisHost
from gridkit.backends.interface import BackendPaths
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.wakeup import Wakeup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from gridkit.backends.batch.place import Place
    from gridkit.backends.batch.scheduler import Scheduler

    # Given the agent's folder, the site, and the CE's commands and variables.
    PlaceFor = Callable[[str, BackendPaths, Mapping[str, Any]], Place]

_SCAN_SECONDS = 0.25


class ClusterAgent:
    """Make it with the folder's lock held. `cluster` has the CE's commands and variables."""

    def __init__(
        self,
        site: BackendPaths,
        folder: ClusterAgentFolder,
        system: type[Scheduler],
        cluster: Mapping[str, Any],
        place: Place | None = None,
    ) -> None:
        self._site = site
        self._folder = folder
        self._place = place or ThisHost(folder.path)
        self._place.begin()
        self._logins = self._place.logins()
        self._run = commands_at(self._place, cluster)
        self._system = system(self._watched_run, self._place.user)
        self._bundles: dict[str, Followed] = {}
        self.mirrors: dict[str, Mirror] = {}
        self.tracker = Tracker(
            site, folder, self._system, self._place, self._bundles, self._wake_mirrors
        )

    def _watched_run(self, name: str, *words: str, **more: Any) -> str:
        with self.tracker.activity.waiting_for(
            f"{self._system.NAME}'s {name}{self._place.prefix and ' on '}{self._place.prefix[:-1]}"
        ):
            return self._run(name, *words, **more)

    def _wake_mirrors(self) -> None:
        for mirror in self.mirrors.copy().values():
            mirror.wake()

    def scan(self) -> None:
        """Take up the new submissions and shared folders."""
        known, new = set(self._bundles.copy()), {}
        for number in self._folder.numbers() - known:
            if submission := self._folder.submission(number):
                new[number] = Followed(self._site, number, submission)
                new[number].job = self.tracker.jobs.get(number)
            else:
                self._folder.remove(number)  # a power cut emptied it, so it will be adopted
        self._bundles.update(new)
        named = {each.shared.shared for each in new.values()}
        for shared in named.union(self._folder.shared_folders()) - self.mirrors.keys():
            folders = self._folder, MirrorFolder(self._folder.path, shared)
            folders[1].make()
            self.mirrors[shared] = Mirror(
                self._site, folders, self._system, self._place, self._bundles, self.tracker
            )

    def serve(self, wakeup: Wakeup) -> None:
        """Return once there has been no work for a moment, or the site has been removed."""
        was_rung = True
        while os.path.isdir(self._folder.path):
            self.scan()
            if self._logins != self._place.logins():
                self._logins = self._place.logins()
                if self.tracker.state.fault:  # it may have been the connection's
                    touch(self._folder.look_now)
                    was_rung = True
            workers = [self.tracker, *self.mirrors.values()]
            for worker in workers if was_rung else ():
                worker.wake()
            at_work = [worker.keep_going() for worker in workers]
            was_rung = bool(wakeup.wait(_SCAN_SECONDS))
            if not any(at_work) and not was_rung:
                self._place.end()
                return
        os._exit(0)


def _die(fault: BaseException | None) -> None:
    """End all threads: half an agent must not keep the lock. The next starts from the disk."""
    if fault:
        sys.excepthook(type(fault), fault, fault.__traceback__)
    os._exit(1)


def serve_cluster(settings: str | bytes, place_for: PlaceFor) -> None:
    """Be a cluster's agent for as long as it has work. AgentLink writes the `settings`."""
    threading.excepthook = lambda ended: _die(ended.exc_value)
    path, fields, module, cluster = json.loads(settings)
    site = BackendPaths(**fields)
    place = place_for(path, site, cluster)
    folder, system = ClusterAgentFolder(path), importlib.import_module(module).SCHEDULER
    wakeup = Wakeup(folder.wakeup_folder)
    lock = Lock(folder.lock)
    while True:
        # A back end's look at the lock holds it for a moment too, so one failure proves nothing.
        if lock.acquire(wait=False):
            try:
                ClusterAgent(site, folder, system, cluster, place).serve(wakeup)
            except Exception as fault:
                _die(fault)
            lock.release()
        elif not is_locked(folder.lock):
            continue
        # Work may come just as it leaves, from a back end that rang and saw the lock still held.
        if not wakeup.wait(0) or is_locked(folder.lock):
            break
    wakeup.close()


if __name__ == "__main__":
    serve_cluster(sys.argv[1], lambda path, *_: ThisHost(path))

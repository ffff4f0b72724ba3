"""The process that starts a local CE's runners, in order, as slots come free.

It lives while there is work, so a dispatcher run from cron can queue bundles and leave. Runners
are forked from it, which spares each the start of an interpreter. They do not need it again.
"""

from __future__ import annotations

import os
import signal
import sys

from gridkit.backends.local.queue import Queue, Ticket, tickets_in
from gridkit.base.files import remove_file
from gridkit.base.unix.locks import Lock, is_locked
from gridkit.base.unix.wakeup import Bell, ring
from gridkit.bundle.folder import BundleFolder
from gridkit.node.runner.runner import Runner

_LINGER = 2.0  # idle seconds for which it waits on a dispatcher that is still there
_ORPHAN_POLL = 0.1
_DISPATCHER = 0  # a pipe that closes when the dispatcher ends


class Starter:
    def __init__(self, queue: Queue, lock: Lock, site_bells: str) -> None:
        self._queue = queue
        self._lock = lock
        self._bell = Bell(queue.bells)
        self._site_bells = site_bells
        self._children: dict[int, Ticket] = {}
        self._orphans = tickets_in(queue.running)  # runners of a starter that was killed
        self._watched = [_DISPATCHER]

    def serve(self) -> None:
        signal.set_wakeup_fd(self._bell.descriptor, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            while True:
                self._reap()
                self._start_what_fits()
                busy = self._children or self._orphans
                if not busy and not self._watched:
                    return
                woken = self._bell.wait(_ORPHAN_POLL if self._orphans else _LINGER, *self._watched)
                if _DISPATCHER in woken:
                    self._watched = []
                if not busy and not woken:
                    return
        finally:
            signal.set_wakeup_fd(-1)
            self._bell.close()

    def _reap(self) -> None:
        ended = [
            ticket
            for ticket in self._orphans
            if not is_locked(BundleFolder(f"{self._queue.running}/{ticket.name}").lock)
        ]
        self._orphans = [ticket for ticket in self._orphans if ticket not in ended]
        while self._children and (pid := os.waitpid(-1, os.WNOHANG)[0]):
            ended.append(self._children.pop(pid))
        for ticket in ended:
            remove_file(f"{self._queue.running}/{ticket.name}")
        if ended:
            ring(self._site_bells)

    def _start_what_fits(self) -> None:
        for ticket in tickets_in(self._queue.waiting):
            if not ticket.fits_beside([*self._children.values(), *self._orphans]):
                return  # nothing overtakes it, or small workunits would starve a wide one
            self._start(ticket)

    def _start(self, ticket: Ticket) -> None:
        waiting = f"{self._queue.waiting}/{ticket.name}"
        alive = Lock(BundleFolder(waiting).lock)
        try:
            bundle = os.readlink(waiting)
            alive.acquire()
            os.rename(waiting, f"{self._queue.running}/{ticket.name}")
        except FileNotFoundError:
            remove_file(waiting)  # withdrawn, or its bundle is gone
        else:
            pid = os.fork()
            if pid == 0:
                self._become_runner(bundle)
            self._children[pid] = ticket
        finally:
            alive.release()

    def _become_runner(self, bundle: str) -> None:
        status = 1
        try:
            signal.set_wakeup_fd(-1)
            os.close(self._bell.descriptor)
            self._lock.release()
            os.setsid()
            folder = BundleFolder(bundle)
            manifest = folder.manifest()
            if manifest.launcher:
                from gridkit.backends.local.relay import relay

                relay(folder, manifest)
            else:
                Runner(folder, manifest).run()
            status = 0
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(status)


def main(folder: str, site_bells: str) -> None:
    os.chdir("/")
    queue = Queue(folder)
    lock = Lock(queue.lock)
    # A ticket may come just as it leaves, from a dispatcher that saw the lock still held.
    while tickets_in(queue.waiting):
        with lock:
            Starter(queue, lock, site_bells).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""ARC: a stand-in for its server, and a real one."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
from backends.batch_beds import BatchBed, RealBed, with_a_ce
from servers.arc import URL, Arc
from servers.arc_standin import ArcStandIn, authority
from support import HANG_SECONDS, wait_until


class _ArcBed(BatchBed):
    kind = "arc"

    def add(self, name, *options, status=0):
        words = ("add", name, "--backend", "arc", "--poll", 1, *self.ce_options, *options)
        return self.run("gk-admin", "ce", *words, status=status)

    def leftovers(self):
        """The site's too."""
        kept = super().leftovers()
        wait_until(lambda: not self.arc_jobs(), HANG_SECONDS)
        return [*kept, *self.home.glob("ces/arc/*/jobs/*")]

    def passes_until_shown(self, job, trouble):
        def after_a_pass():
            self.run("gk-feed", "--once")
            self.run("gk-dispatch", "--once", status=None)
            return trouble in self.run("gk-status", job).stdout

        wait_until(after_a_pass, HANG_SECONDS)

    def close_local(self):
        self.run("gk-admin", "ce", "remove", "local")
        return self


class StandInArcBed(_ArcBed):
    def __init__(self, **settings):
        super().__init__()
        self.shared = self.home / "ces/arc/files"
        self.arc = ArcStandIn(self.folder / "sessions", **settings)
        self.proxy = authority().proxy("alice", self.folder / "proxy")
        self.ce_options = ("--url", self.arc.url, "--trusted-cas", authority().trusted)
        self.ce_options += ("--proxy", self.proxy)

    def arc_jobs(self):
        return list(self.arc.jobs)

    def close(self):
        self.kill_agents()
        self.arc.close()
        super().close()


@cache
def _server():
    arc = Arc(slots=16)  # a job holds its slot for ten seconds or more, mostly idle
    atexit.register(arc.close)
    return arc, arc.install_gridkit()


class RealArcBed(_ArcBed, RealBed):
    """The site is alice's, and so are its jobs."""

    ce_options = ("--url", URL, "--queue", "grid")

    def __init__(self):
        self.cluster, self.bin = _server()
        self.arc, self._earlier = self.cluster, set(self.cluster.job_ids())
        self.folder = Path(tempfile.mkdtemp(dir=self.arc.home("alice")))
        os.chown(self.folder, *(self.arc.users["alice"],) * 2)
        self.home = self.folder / "home"
        self.shared = self.home / "ces/arc/files"
        self.environment = {"GRIDKIT_HOME": str(self.home), **self.arc.credentials("alice")}

    def arc_jobs(self):
        return set(self.arc.job_ids()) - self._earlier

    def close(self):
        self.kill_agents()
        BatchBed.close(self)
        shutil.rmtree(self.folder)


def arc_stand_in(request):
    yield from with_a_ce(StandInArcBed(version="1.1", shares_folder=False).close_local())


def real_arc(request):
    yield from with_a_ce(RealArcBed().close_local())


BEDS = [
    pytest.param(arc_stand_in, marks=pytest.mark.slow),
    pytest.param(real_arc, marks=pytest.mark.arc),
]

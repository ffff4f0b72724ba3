"""A BOINC project with one tireless volunteer."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from backends.beds import Bed
from servers.boinc import make_standin_project, real_project


class BoincBed(Bed):
    runs_only_apps = True

    def __init__(self, app):
        super().__init__()
        self._app = app

    def leftovers(self):
        self.await_agents()  # inputs are removed in the background
        app = self._app
        return [
            *os.listdir(f"{os.environ['GRIDKIT_HOME']}/bundles"),
            *app.column("name", "error_mask = 0 AND canonical_resultid = 0"),
            *app.staged(),
            *app.root.glob(f"gridkit/{app.site}/inbox/*"),
        ]


def _bed(app):
    bed, ended = BoincBed(app), threading.Event()

    def volunteer():
        while not ended.wait(0.05):
            app.work(bed.folder / "app.sh", goes_on=lambda: not ended.is_set())

    with app, ThreadPoolExecutor(1) as pool:
        options = ["--project", app.root, "--app", f"lab/app={app.name}"]
        options += ["--quorum", 1, "--max-errors", 1]
        bed.run("gk-admin", "ce", "add", "ce", "--backend", "boinc", *options)
        working = pool.submit(volunteer)
        yield bed
        ended.set()
        working.result()


def boinc_standins(request):
    folder = request.getfixturevalue("tmp_path") / "project"
    yield from _bed(make_standin_project(folder, request.getfixturevalue("monkeypatch")))


def boinc_project(request):
    yield from _bed(real_project())


BEDS = [
    pytest.param(boinc_standins, marks=pytest.mark.slow),
    pytest.param(boinc_project, marks=pytest.mark.boinc),
]

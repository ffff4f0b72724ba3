"""This machine's own cores."""

import os

from backends.beds import Bed


class LocalBed(Bed):
    def leftovers(self):
        return os.listdir(f"{os.environ['GRIDKIT_HOME']}/bundles")


def local(request):
    bed = LocalBed()
    bed.run("gk-admin", "ce", "remove", "local")
    bed.run("gk-admin", "ce", "add", "ce", "--backend", "local", "--slots", 2)
    yield bed


BEDS = [local]

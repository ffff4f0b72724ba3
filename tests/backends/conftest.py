"""Every bed_KIND.py in this folder puts its back end through test_conformance.py.

Its BEDS lists functions, or `pytest.param`s of them with marks. Each takes pytest's `request` and
yields a Bed, once the test's site has that CE and no other that is open.
"""

import importlib
from pathlib import Path

import pytest


def pytest_generate_tests(metafunc):
    if "bed" in metafunc.fixturenames:
        names = sorted(path.stem for path in Path(__file__).parent.glob("bed_*.py"))
        beds = [bed for name in names for bed in importlib.import_module(f"backends.{name}").BEDS]
        metafunc.parametrize("bed", beds, indirect=True)


@pytest.fixture
def bed(request, gk):
    yield from request.param(request)

import pytest
from installing import copy_of_the_source, make


@pytest.fixture(scope="session")
def rpms(tmp_path_factory):
    """The files by their short names."""
    source = copy_of_the_source(tmp_path_factory.mktemp("rpm"))
    make(source, "rpm")
    return {path.name.split("-")[1]: path for path in source.glob("dist/*.rpm")}

import pytest
from servers.storage_authority import Authority
from servers.storage_web import WebServer


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("authority"))
    authority.identity = authority.issue("localhost", "127.0.0.1")
    return authority


@pytest.fixture
def web(authority):
    with WebServer(authority, authority.identity) as server:
        yield server


@pytest.fixture
def other(authority):
    with WebServer(authority, authority.identity) as server:
        yield server

"""Renewal against a real myproxy-server."""

import getpass
import os
import subprocess

import pytest
from servers.myproxy import MyProxy, free_port
from sites import shell_job, tree, write

pytestmark = pytest.mark.myproxy


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = MyProxy(tmp_path_factory.mktemp("myproxy"))
    try:
        started.store("alice", "alice")
        started.store("bob", getpass.getuser())
        yield started
    finally:
        started.close()


@pytest.fixture
def renew(gk, server):
    def run(*options, servers=(), more="user = alice", **how):
        settings = write("proxy.conf", server.settings(*servers) + more)
        return gk("gk-proxy-renew", "--config", settings, "--proxy", "proxy", *options, **how)

    return run


def about(option):
    return subprocess.check_output(["grid-proxy-info", "-f", "proxy", option], text=True).strip()


def test_a_proxy_is_fetched_silently_and_kept_while_it_is_fresh(renew, tmp_path):
    done = renew()
    assert (done.stdout, done.stderr, about("-identity")) == ("", "", "/O=Test/CN=alice")
    assert 11.9 * 3600 < int(about("-timeleft")) <= 12 * 3600
    first = os.stat("proxy")
    assert first.st_mode & 0o777 == 0o600
    renew()
    assert os.stat("proxy").st_ino == first.st_ino
    renew("--lifetime", "24h", "--renew-below", "13h")
    assert 23.9 * 3600 < int(about("-timeleft")) <= 24 * 3600
    assert sorted(os.listdir(tmp_path)) == ["proxy", "proxy.conf"]


def test_the_robot_renews_the_proxy_that_the_environment_names(renew, monkeypatch, tmp_path):
    monkeypatch.setenv("X509_USER_PROXY", str(tmp_path / "proxy"))
    renew("--lifetime", "1h")
    renew()
    assert int(about("-timeleft")) > 3600


def test_the_next_server_is_tried(renew, server):
    renew(servers=[f"localhost:{free_port()}", server.address])
    assert about("-identity") == "/O=Test/CN=alice"


def test_a_failure_keeps_the_old_proxy_and_names_the_cause(renew, tmp_path):
    renew()
    before = (tmp_path / "proxy").read_bytes()
    assert "No credentials exist" in renew("--force", "--user", "nobody", status=1).stderr
    wrong = renew("--force", more="user = alice\nsubject = /O=Test/CN=bob", status=1)
    assert "not of '/O=Test/CN=bob'" in wrong.stderr
    assert (tmp_path / "proxy").read_bytes() == before


def test_a_stored_credential_near_its_end_is_named(renew, server):
    server.store("alice", "ending", hours=1)
    assert "store a new credential" in renew("--user", "ending", status=1).stderr
    assert int(about("-timeleft")) > 3000


def test_a_pass_phrase_comes_from_a_file(gk, server, monkeypatch, tmp_path):
    server.store("alice", "phrased", pass_phrase="open sesame")
    monkeypatch.setenv("X509_CERT_DIR", str(server.trusted))
    monkeypatch.setenv("X509_USER_PROXY", str(tmp_path / "proxy"))
    options = ["--server", server.address, "--user", "phrased", "--pass-phrase-file"]
    assert "pass" in gk("gk-proxy-renew", *options, write("bad", "not this one\n"), status=1).stderr
    gk("gk-proxy-renew", *options, write("good", "open sesame\r\n"))
    assert about("-identity") == "/O=Test/CN=alice"


def on_record(name):
    return f"[owner {getpass.getuser()}]\nsubject = /O=Test/CN={name}\n"


def test_a_credential_that_another_stored_under_the_owners_name_is_refused(gk, server, home):
    write(home / "proxy.conf", server.settings() + on_record("alice"))
    job = shell_job("echo ran", 'MyProxyServer = "localhost"; ShallowRetryCount = 0;')
    assert "not of '/O=Test/CN=alice'" in gk("gk-run", job, status=1).stderr


def test_a_job_gets_its_owners_proxy_and_no_other(gk, server, home):
    write(home / "proxy.conf", f"{server.settings()}user = alice\n{on_record('bob')}")
    more = f'MyProxyServer = "{server.address}"; Environment = {{"LOGNAME=alice", "USER=alice"}};'
    gk("gk-run", "--output", "out", shell_job("grid-proxy-info -identity", more))
    assert tree("out")["0/stdout"] == "/O=Test/CN=bob\n"


def test_a_job_whose_owner_has_no_credential_never_starts(gk, server, home):
    write(home / "proxy.conf", f"{server.settings()}{on_record('bob')}user = nobody")
    job = shell_job("echo ran", 'MyProxyServer = "localhost"; ShallowRetryCount = 0;')
    said = gk("gk-run", "--output", "out", job, status=1).stderr
    assert "no proxy could be had" in said
    assert "No credentials exist" in said

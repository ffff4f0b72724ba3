"""Renewal, with stand-ins for MyProxy's tools. A proxy is its subject and the seconds it has."""

import os
import time
from pathlib import Path

import pytest
from sites import lines_in, script, shell_job, tree, write

from gridkit.base.errors import BadInput
from gridkit.cli.commands.node import proxy_renew
from gridkit.flow.site import local_user
from gridkit.node.proxy.keeper import ProxyKeeper
from gridkit.node.proxy.renewal import RenewalRequest
from gridkit.node.proxy.settings import request_for_job


@pytest.fixture(autouse=True)
def logons(tmp_path, monkeypatch):
    """Each server gives what the file of its name holds. Returns the logons' arguments."""
    monkeypatch.chdir(tmp_path)
    body = (
        f'echo "$*" >> {tmp_path}/logons; cat > {tmp_path}/stdin; cat "{tmp_path}/$3" > "${{11}}"'
    )
    script("tools/myproxy-logon", body)
    script("tools/grid-proxy-info", 'cat "$2"')
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:{os.environ['PATH']}")
    write("good", "/CN=alice\n43200\n")
    return lambda: lines_in(tmp_path / "logons")


def renew(gk, *servers, more=(), **how):
    options = [f"--server={each}" for each in servers]
    return gk("gk-proxy-renew", "--proxy", "proxy", *options, *more, **how)


def test_servers_are_tried_until_one_gives_a_sound_proxy(gk, logons):
    write("junk", "junk")
    write("long", "/CN=alice\n360000\n")
    write("short", "/CN=alice\n50\n")
    write("proxy", "/CN=alice\n60\n")
    failed = renew(gk, "down", "junk", "long", "short", status=1).stderr
    assert all(cause in failed for cause in ("No such", "cannot be read", "24 hours", "in 50 s"))
    assert Path("proxy").read_text() == "/CN=alice\n60\n"
    assert renew(gk, "down", "good", "junk").stderr + renew(gk, "good").stderr == ""
    assert (len(logons()), os.stat("proxy").st_mode & 0o777) == (6, 0o600)
    assert not [name for name in os.listdir() if name.endswith(".tmp")]


def test_a_short_proxy_neither_ends_the_search_nor_replaces_a_good_one(gk):
    write("short", "/CN=alice\n100\n")
    renew(gk, "short", "good")
    renew(gk, "short", more=["--force"], status=1)
    assert Path("proxy").read_text() == "/CN=alice\n43200\n"


def test_a_renewal_that_is_ended_leaves_nothing(gk):
    script("tools/myproxy-logon", 'cat good > "${11}"; kill $PPID; exec sleep 30')
    renew(gk, "good", status=130)
    assert not [name for name in os.listdir() if "proxy" in name]


def test_no_more_than_a_day_is_asked_for_and_no_secret_is_an_argument(gk, logons):
    assert "24h" in renew(gk, "good", more=["--lifetime", "25h"], status=2).stderr
    renew(gk, "good", more=["--pass-phrase-file", write("secret", "\ufeffsesame\r\n")])
    assert ("sesame" not in logons()[0], lines_in("stdin")) == (True, ["sesame"])


def test_a_job_chooses_among_the_sites_servers_and_nothing_else():
    text = "servers = a, b:1\nuser = admin\npass_phrase_file = /admins\n[owner bob]\nuser = robert"
    path = str(write("proxy.conf", f"{text}\nsubject = /CN=bob\n[owner eve]\nsubject = /CN=eve"))
    assert request_for_job(path, "eve", "B") == {
        "servers": ["b:1"],
        "user": "eve",
        "subject": "/CN=eve",
    }
    assert request_for_job(path, "bob", "a:7512")["user"] == "robert"
    for named in ("c", "a:22", "eve@a", "-a"):
        with pytest.raises(BadInput, match="not one of this site's"):
            request_for_job(path, "eve", named)


def test_a_running_job_keeps_its_proxy_through_an_outage(logons, monkeypatch):
    keeper, began = (
        ProxyKeeper("proxy", RenewalRequest(servers=["good:1"], user="alice")),
        time.time(),
    )

    def after(hours):
        monkeypatch.setattr(time, "time", lambda: began + hours * 3600)
        return bool(keeper.why_none()), len(logons())

    assert [after(0), after(5), after(7)] == [(False, 1), (False, 1), (False, 2)]
    os.remove("good")
    assert [after(14), after(14), after(20)] == [(False, 3), (False, 3), (True, 4)]


@pytest.mark.slow
def test_what_a_job_with_myproxyserver_gets(gk, home, logons):
    job = shell_job(
        'cat "${X509_USER_PROXY:-/dev/null}"', 'MyProxyServer = "good"; ShallowRetryCount = 0;'
    )
    assert "without a proxy" in gk("gk-run", "--output", "a", job).stderr
    write(home / "proxy.conf", "servers = other")
    assert "not one of this site's" in gk("gk-run", "--output", "b", job, status=1).stderr
    assert logons() == []
    write(home / "proxy.conf", settings := "servers = other, good\nsubject = /CN=alice\n")
    assert "no proxy subject is on record" in gk("gk-run", job, status=1).stderr
    assert logons() == []
    write(home / "proxy.conf", f"{settings}[owner {local_user()}]\nsubject = /CN=bob")
    assert "not of '/CN=bob'" in gk("gk-run", job, status=1).stderr
    write(home / "proxy.conf", f"{settings}[owner {local_user()}]\nsubject = /CN=alice")
    gk("gk-run", "--output", "c", job)
    assert tree("c")["0/stdout"] == "/CN=alice\n43200\n"


def test_settings_as_people_type_them(gk):
    path = write(
        "proxy.conf", 'servers = "a"; "b:1"\n[Owner "alice"]\nvoms = lab; cms\nsubject = /CN=a'
    )
    asked = request_for_job(str(path), "alice", "b")
    assert (asked["servers"], asked["voms"]) == (["b:1"], ["lab", "cms"])
    assert "as in 2h" in renew(gk, "good", more=["--renew-below", "2"], status=2).stderr


def test_a_user_with_no_name_is_asked_for_one(monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 1999999999)
    with pytest.raises(BadInput, match="--user"):
        proxy_renew.main(["--server", "good"])

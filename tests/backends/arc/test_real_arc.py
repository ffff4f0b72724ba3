"""What only a real ARC CE shows. It also goes through the conformance suite."""

import json
import random
import time

import pytest
from backends.bed_arc import RealArcBed
from servers.arc import NAME
from servers.namespace import PYTHON
from sites import lines_in, write
from support import HANG_SECONDS, wait_until

pytestmark = pytest.mark.arc

EACH = 'Arguments = "_PARAM_"; Parameters = '


@pytest.fixture
def site():
    site = RealArcBed().close_local()
    yield site
    site.close()


def test_a_queue_is_described_by_the_site(site):
    site.add("ce", "--queue", "short")
    wanted = (
        f'other.GlueCEInfoHostName == "{NAME}" && other.GlueCEPolicyMaxWallClockTime == 30 && '
        'other.GlueSiteUniqueID == "TEST-SITE" && other.GLUE2.Computing.Manager.ProductName == "fork"'
    )
    jdl = write(site.folder / "job.jdl", f'Executable = "/bin/true"; Requirements = {wanted};')
    site.add("long")
    assert site.run("gk-match", jdl).stdout == "ce\n"
    assert "it has grid, short" in site.add("other", "--queue", "nowhere", status=2).stderr
    stranger = site.arc.pki.proxy("mallory", site.folder / "stranger")
    stranger.chmod(0o644)
    assert "does not accept the proxy" in site.add("other", "--proxy", stranger, status=2).stderr


def end_the_search_for_uncreated_jobs(site):
    """If an agent was killed just before it asked for them, that would go on for 15 minutes."""
    site.await_agents()
    records = {
        path: json.loads(path.read_text()) for path in site.home.glob("ces/arc/*/jobs/[!.]*")
    }
    sought = [path for path, record in records.items() if "id" not in record]
    for path in sought:
        path.write_text(json.dumps({**records[path], "asked": 1}))
    site.passes_until(lambda: not any(path.exists() for path in sought))


def test_kills_and_a_restart_of_the_server_lose_nothing(site):
    site.add("ce")
    body = f'until [ -e {site.folder}/go ]; do sleep 0.2; done; echo "$1" >> {site.folder}/ran\n'
    body += 'head -c 300000 /dev/zero | tr "\\0" "$1" > out.txt'
    job = site.submit(body, f'{EACH}6; OutputSandbox = "out.txt";')
    seeded = random.Random(1)
    for _ in range(6):
        words = ("env", *map("=".join, site.environment.items()), PYTHON, site.bin / "gk-dispatch")
        account = ("setpriv", "--reuid=alice", "--regid=alice", "--clear-groups")
        site.run("gk-feed", "--once")
        dispatcher = site.arc.start("dispatcher", *account, *words)
        time.sleep(seeded.uniform(0.3, 1.5))
        site.arc.stop(dispatcher)
        site.kill_agents()
    site.passes_until(lambda: site.status(job)["counts"]["running"])
    site.arc.kill_server()
    (site.folder / "go").touch()
    wait_until(lambda: NAME in site.run("gk-admin", "ce", "list").stderr, HANG_SECONDS)
    site.arc.start_server()
    site.drain()
    assert site.output(job) == {f"{at}/out.txt": str(at) * 300000 for at in range(6)}
    assert sorted(lines_in(site.folder / "ran")) == list("012345")
    end_the_search_for_uncreated_jobs(site)
    assert site.leftovers() == []


def test_a_job_that_needs_a_proxy_gets_a_limited_one_and_a_bare_node_is_named(site):
    site.add("ce", "--python", "/no/python")
    write(
        site.home / "proxy.conf",
        "servers = localhost\n[owner alice]\nsubject = /O=Test/CN=alice\n"
        f"proxy = {site.environment['X509_USER_PROXY']}\n",
    )
    body = "grid-proxy-info -type -identity > out.txt; echo $GRIDKIT_OWN_CREDENTIAL >> out.txt"
    job = site.submit(body, 'MyProxyServer = "localhost"; OutputSandbox = "out.txt";')
    site.passes_until_shown(job, "no Python 3.9")
    assert not site.status(job)["failures"]
    site.run("gk-admin", "ce", "set", "ce", "--python", "none")
    site.drain()
    kind, identity, is_own = site.output(job)["0/out.txt"].splitlines()
    assert ("limited" in kind, identity, is_own) == (True, "/O=Test/CN=alice", "1")
    assert site.leftovers() == []

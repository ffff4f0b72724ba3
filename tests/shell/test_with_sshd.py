"""The minishell, its client and its sudoers rule, against the real servers."""

import json
import random
import subprocess

import pytest
from servers.namespace import PYTHON
from servers.sshd import ADDRESS, BROKERS, PORT, SCIENTISTS, Sshd
from sites import lines_in, tree, write

from gridkit.base.unix.locks import is_locked
from gridkit.shell.request_cap import MOST_REQUESTS

pytestmark = pytest.mark.ssh

ECHO = 'Executable = "echo"; Arguments = "n _PARAM_"; Parameters = 3;'


@pytest.fixture(scope="module")
def grid():
    with Sshd() as grid:
        for broker in BROKERS:
            set_up = [
                "gk-admin authorized-keys --install",
                "gk-admin subproject add lab",
                "gk-admin app add lab echo /bin/echo",
            ]
            for nick in SCIENTISTS:
                key = grid.home(nick) / ".ssh/id_ed25519.pub"
                set_up += [
                    f"gk-admin scientist add {nick} --key {key}",
                    f"gk-admin grant {nick} lab",
                ]
            grid.sh(broker, " && ".join(set_up))
        for nick in SCIENTISTS:
            write(grid.home(nick) / ".config/gridkit/ui.conf", 'NSAddresses = "grid1:7772";')
            write(grid.home(nick) / "job.jdl", ECHO)
        yield grid


def site_of(grid, broker):
    return grid.home(broker) / ".local/state/gridkit"


def job_ids(grid):
    return {
        f"{path.name[:22]}@{each}"
        for each in BROKERS
        for path in site_of(grid, each).glob("spool/*/*.tar.gz")
    }


@pytest.mark.parametrize("broker", BROKERS)
def test_the_life_of_a_job_with_ssh_and_tar_alone(grid, broker):
    assert "submit" in grid.sh("alice", f"ssh -T {broker}").stdout
    job = grid.sh("alice", f"tar czf - job.jdl | ssh {broker} submit").stdout.strip()
    assert job in grid.sh("alice", f"ssh {broker} next").stdout
    assert "there is no job" in grid.sh("bob", f"ssh {broker} erase {job}", status=2).stderr
    assert job not in grid.sh("bob", f"ssh {broker} 'sql select * from jobs'").stdout
    grid.sh(broker, "gk-dispatch --drain")
    grid.sh(
        "alice",
        f"ssh {broker} wait {job} && mkdir {job} && ssh {broker} output {job} | tar xz -C {job}",
    )
    assert lines_in(grid.home("alice") / f"{job}/2/stdout") == ["n 2"]
    grid.sh("alice", f"ssh {broker} erase {job}")


def test_the_life_of_a_job_with_the_client(grid):
    job = grid.sh("bob", "icivis_debug bob >&2 && icivis_send_job bob 1 job.jdl").stdout.strip()
    assert job.endswith("@grid1")
    grid.sh("bob", "icivis_send_job alice 1 job.jdl", status=77)
    grid.sh("grid1", "gk-dispatch --drain")
    assert grid.sh("bob", f"gk-wait {job} && gk-output --stdout {job}").stdout == "n 0\nn 1\nn 2\n"
    assert (
        "Done (Success)"
        in grid.sh("bob", f"edg-job-status {job} && icivis_erase_job bob {job}").stdout
    )


@pytest.mark.parametrize("broker", BROKERS)
def test_nothing_but_the_verbs(grid, broker):
    audit = site_of(grid, broker) / "audit.log"
    before = len(lines_in(audit))
    attempts = ["ssh %s touch owned", "ssh %s 'status; touch owned'", "scp job.jdl %s:owned", "scp -O job.jdl %s:owned",
                "sftp -b /dev/null %s", "ssh %s rsync --server . owned", "ssh %s gk-shell bob", "ssh %s sql delete from jobs"]  # fmt: skip
    for attempt in attempts:
        done = grid.sh("alice", attempt % broker, status=None)
        assert done.returncode != 0
        # sshd throws away a subsystem's standard error.
        assert "gk-shell: " in done.stderr or attempt.startswith(("sftp", "scp job"))
    # A success is audited after its answer, so an earlier test's may come late.
    statuses = [json.loads(line)["exit"] for line in lines_in(audit)[before:]]
    assert list(filter(None, statuses)) == [77] * len(attempts)
    assert "prohibited" in grid.sh("alice", f"ssh -W {ADDRESS}:{PORT} {broker}", status=255).stderr
    assert not (grid.home(broker) / "owned").exists()


@pytest.mark.parametrize(
    ("make", "status", "cause"),
    [
        ("echo 'Executable = \"/bin/sh\"' > job.jdl; tar czf - .", 77, "not an app"),
        ("echo 'Environment = \"A=1\"' >> job.jdl; tar czf - .", 77, "Environment"),
        (
            "echo 'VirtualOrganisation = \"cms\"' >> job.jdl; tar czf - .",
            77,
            "not been granted cms",
        ),
        ("echo 'Subproject = \"default\"' >> job.jdl; tar czf - .", 77, "not authorised"),
        ("ln -s /etc/passwd x; tar czf - .", 2, "neither a plain file"),
        ("tar czPf - job.jdl ../job.jdl", 2, "leads out"),
        ("tar czf - . | head -c -4", 2, "cut short"),
    ],
)
def test_bad_uploads_leave_nothing(grid, make, status, cause):
    before = job_ids(grid)
    line = f"cd $(mktemp -dp .) && cp ../job.jdl . && ({make}) | ssh grid1 submit"
    assert cause in grid.sh("alice", line, status=status).stderr
    assert job_ids(grid) == before
    assert not list(site_of(grid, "grid1").glob("spool/partial/*"))


def test_debug_names_each_step_and_a_removal_bites_on_an_open_connection(grid):
    def failed(line):
        return [
            each.split(":")[0].strip()
            for each in grid.sh("bob", line, status=None).stdout.splitlines()
            if "FAILED" in each
        ]

    assert failed("icivis_debug --broker no-such-host.invalid") == ["name lookup"]
    assert failed(f"icivis_debug --broker grid2:{PORT + 1}") == ["connection"]
    grid.sh("bob", "ssh -fNM -S held grid2 > /dev/null 2>&1")
    grid.sh("grid2", "gk-admin revoke bob lab")
    assert failed("icivis_debug --broker grid2") == ["grant"]
    grid.sh("grid2", "gk-admin scientist remove bob")
    assert failed("icivis_debug --broker grid2") == ["key"]
    assert (
        "belongs to no scientist" in grid.sh("bob", "ssh -S held grid2 profile", status=77).stderr
    )
    grid.sh("bob", "ssh -S held -O exit grid2")


def test_connections_cut_at_any_byte_end_with_exactly_one_job(grid):
    rng = random.Random(8)
    (grid.home("alice") / "data").write_bytes(rng.randbytes(6000))
    expected, requests = job_ids(grid), set()
    cuts = [("up", at) for at in range(1000, 11000, 700)] + [
        ("down", at) for at in range(1500, 3900, 90)
    ]
    for direction, count in cuts:
        line = "mkdir -p cut; gk-submit --broker grid1 --broker grid2 job.jdl data"
        expected.add(
            grid.sh(
                "alice", line, env=grid.cutting(direction, count + rng.randrange(40))
            ).stdout.strip()
        )
        assert job_ids(grid) == expected
    for broker in BROKERS:
        audit = map(json.loads, lines_in(site_of(grid, broker) / "audit.log"))
        requests |= {(each["request"].partition(" ")[0], each["exit"]) for each in audit}
    # Cuts fell in an upload, and between an upload and its answer.
    assert {("submit", 2), ("settle", 0)} <= requests
    grid.sh("alice", "gk-erase -", stdin="\n".join(expected - {""}), status=None)


def test_fifty_submissions_at_once(grid):
    before = job_ids(grid)
    commands = [grid.command("gk-submit", "job.jdl", user=SCIENTISTS[at % 2]) for at in range(50)]
    clients = [
        subprocess.Popen(each, env=grid.environment, stdout=subprocess.PIPE, text=True)
        for each in commands
    ]
    ids = {client.communicate(timeout=120)[0].strip() for client in clients}
    assert len(ids) == 50
    assert job_ids(grid) - before == ids
    grid.sh("grid1", "gk-dispatch --drain")


def test_two_brokers_act_as_one(grid):
    grid.sh("grid2", "gk-admin ce add far --tag RARE")
    needs = 'Requirements = Member("RARE", other.GlueHostApplicationSoftwareRunTimeEnvironment);'
    write(grid.home("alice") / "rare.jdl", ECHO + needs)

    def alice(line):
        return grid.sh("alice", f"export GRIDKIT_BROKER=grid1,grid2; {line}").stdout.split()

    ids = alice("for each in 1 2 3 4 5 6; do gk-submit rare.jdl; done")
    assert [job[22:] for job in ids] == ["@grid2"] * 6
    assert alice("gk-match rare.jdl; gk-info --ids") == ["far", "local", "far"]
    assert set(ids) <= set(alice("gk-stats jobs"))
    assert alice(f"gk-hold --app echo {ids[0]}") == ["held", ids[0]]
    assert ids[0][:22] in alice("ssh grid2 status_job alice --state held")
    alice(f"ssh grid2 eliminar {' '.join(ids)}")
    grid.sh("grid2", "gk-admin ce remove far")


def test_more_waits_than_the_cap_all_end_well(grid):
    job = grid.sh("alice", "gk-submit job.jdl").stdout.strip()
    audit = site_of(grid, "grid1") / "audit.log"
    command = grid.command("gk-wait", job, user="alice")
    waits = [subprocess.Popen(command, env=grid.environment) for _ in range(MOST_REQUESTS // 2 + 2)]
    grid.wait_for(lambda: audit.read_text().count("too many requests") >= 2)
    assert "too many requests" in grid.sh("alice", f"ssh grid1 wait {job}", status=75).stderr
    grid.sh("alice", f"gk-status {job}")
    grid.sh("grid1", "gk-dispatch --drain")
    assert {each.wait(120) for each in waits} == {0}


@pytest.fixture
def launcher(grid):
    grid.sh(
        "grid1",
        "gk-admin ce set local --launcher sudo && for s in alice bob; do gk-admin scientist set $s --account gk-$s; done",
    )


def own_job(grid, nick, body, more="", files=""):
    write(grid.home(nick) / "own.sh", f"#!/bin/sh\n{body}\n")
    write(grid.home(nick) / "own.jdl", f'Executable = "own.sh"; OutputSandbox = "*"; {more}')
    return grid.sh(nick, f"gk-submit own.jdl own.sh {files}").stdout.strip()


def test_own_executables_run_under_an_account_that_can_read_nothing_of_the_site(grid, launcher):
    site = site_of(grid, "grid1")
    grid.run("chmod", "a+rx", site, site.parent, site.parent.parent)
    bobs = own_job(grid, "bob", "echo private > result")
    grid.sh("grid1", "gk-dispatch --drain")
    secrets = [site / "store.db", site / "audit.log", grid.home("grid1") / ".ssh/authorized_keys", *site.glob("spool/*/*.gz"),
               *site.glob(f"jobs/{bobs[:22]}/output/*/*/0/result")]  # fmt: skip
    write(grid.home("alice") / "helper.py", "ANSWER = 42")
    write(grid.home("alice") / "main.py", "import helper; print(helper.ANSWER)")
    body = f"""id -un; python3 -B main.py; cat {" ".join(map(str, secrets))} 2>&-; printf '#' >> main.py
        [ -L own.sh ] && echo linked; ln -sf /etc/hostname link; echo $GRIDKIT_WAVE >> waves; chmod 0 waves"""
    job = own_job(grid, "alice", body, "Parameters = 2; Waves = 2;", "main.py helper.py")
    grid.sh("grid1", "gk-dispatch --drain")
    grid.sh("alice", f"gk-output --dir own {job}")
    assert tree(grid.home("alice") / "own/1") == {
        "stdout": "gk-alice\n42\n",
        "stderr": "",
        "waves": "1\n2\n",
        "main.py": "import helper; print(helper.ANSWER)##",  # its own copy, changed in each wave
    }
    # The starter outlives the drain, to remove the job's copied inputs.
    grid.wait_for(lambda: not any(map(is_locked, site.glob("ces/*/lock"))))
    assert {path.lstat().st_uid for path in site.rglob("*")} == {grid.users["grid1"]}
    assert grid.run("ls", "-A", "/var/tmp").stdout == ""
    grid.sh("grid1", "sudo -n -u root true", status=1)
    grid.sh("grid1", "sudo -n -u gk-alice true", status=1)


def test_cancelling_reaches_the_other_account_even_if_the_job_stops_its_runner(grid, launcher):
    def processes():
        return grid.run("pgrep", "-u", "gk-alice", "-r", "D,R,S,T", "-l", status=None).stdout

    for body in (
        "setsid sleep 300 & sleep 300",
        "kill -STOP $PPID; trap '' TERM; setsid sleep 300 & sleep 300",
    ):
        job = own_job(grid, "alice", body)
        grid.sh("grid1", "gk-feed --once && gk-dispatch --once")
        grid.wait_for(lambda: processes().count("sleep") == 2)
        assert "denied" in grid.sh("gk-bob", "ls /var/tmp/gridkit-*/", status=2).stderr
        grid.sh("alice", f"gk-cancel {job}")
        # The clean-up is that account's process too, and may be yet to start.
        grid.wait_for(lambda: not processes() and not grid.run("ls", "-A", "/var/tmp").stdout)


def test_without_landlock_an_app_and_a_script_in_the_sites_home_run_under_another_account(
    grid, launcher
):
    tools, site = grid.home("grid1") / "tools", site_of(grid, "grid1")
    body = 'cat "$(dirname "$0")/table" "$@"; id -un; ' + f"cat {site}/audit.log 2>&-; true"
    write(tools / "table", "beside\n")
    write(tools / "app", f"#!/bin/sh\n{body}\n", executable=True)
    write(
        tools / "make", "#!/bin/sh\nid -un > made; echo $GRIDKIT_JOB_FILES/made\n", executable=True
    )
    grid.run("chmod", "-R", "a+rX", tools)
    grid.run("chmod", "700", grid.home("grid1"))
    grid.sh("grid1", "gk-admin subproject add old && gk-admin grant alice old")
    grid.sh(
        "grid1", "gk-admin app add old app tools/app && gk-admin script add old make tools/make"
    )
    write(grid.home("alice") / "old.txt", "proyecto=old\nscript=make\nnwus=1\n")
    job = grid.sh("alice", "gk-submit old.txt").stdout.strip()
    # A filter set by root leaves sudo its rights.
    hide = f"""import os, sys; sys.path.insert(0, "{grid.bin.parent}")
from gridkit.base.unix import libc; libc.deny_call(444, 38)
os.execvp("setpriv", ["setpriv", "--reuid=grid1", "--regid=grid1", "--init-groups", *sys.argv[1:]])"""
    grid.run(PYTHON, "-c", hide, "env", f"HOME={grid.home('grid1')}", "gk-dispatch", "--drain")
    assert grid.sh("alice", f"gk-output --stdout {job}").stdout == "beside\ngk-alice\ngk-alice\n"

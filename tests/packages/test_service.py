"""A site set up as the manual says, with the RPMs, systemd, sudo, Slurm and logrotate."""

import json
import os
import shutil

import pytest
from installing import blocks_of
from servers.namespace import USERS
from servers.slurm import Slurm
from servers.systemd import Systemd
from sites import script, write

pytestmark = pytest.mark.packages

UNIT = "gridkit-dispatch@gridkit"
SITE = "/home/gridkit/.local/state/gridkit"
CAP_SYS_ADMIN = 1 << 21
AS_SITE = "runuser -u gridkit --"


class Cluster(Slurm):
    users = USERS | {"gridkit": 4102}


@pytest.fixture(scope="module")
def host(rpms):
    with Cluster(nodes=["wn1"]) as space, Systemd(space) as host:
        for package in rpms.values():
            shutil.copy(package, space.folder)
        host.sh(f"pwconv; rpm -i --dbpath /var/lib/rpm --nodeps {space.folder}/*.rpm")
        # The account is made anew, with the numbers by which the cluster knows it.
        host.sh(
            "userdel gridkit; printf 'SYS_%s\\n' 'UID_MAX 4102' 'GID_MAX 4102' >> /etc/login.defs"
        )
        making, acting = blocks_of("gridkit-admin-howto.7")[1], blocks_of("gridkit-service.7")[0]
        host.sh(making + acting)
        shared = space.home("gridkit") / "shared"
        host.sh(f"{AS_SITE} gk-admin ce add farm --backend slurm --shared {shared} --poll 1")
        host.sh(f"{AS_SITE} gk-admin ce add local")
        yield host


def start_job(host, name, body, ce="local", scientist=""):
    """A job that is running, and that goes on to `body` when `output_of` lets it."""
    folder = host.space.folder / name
    script(folder / f"{name}.sh", f"until [ -e {folder}/go ]; do sleep .1; done; {body}")
    write(
        folder / "job.jdl",
        f'Executable = "{name}.sh"; InputSandbox = "{name}.sh"; SubmitTo = "{ce}";',
    )
    submit = f"{AS_SITE} gk-submit job.jdl"
    if scientist:
        submit = f"tar -cz . | SSH_ORIGINAL_COMMAND=submit {AS_SITE} gk-shell {scientist}"
    job = host.sh(f"cd {folder}; {submit}").strip()
    host.space.wait_for(lambda: host.space.run("pgrep", "-x", f"{name}.sh", status=None).stdout)
    return job, folder


def output_of(host, started):
    """The job must have needed only one attempt."""
    job, folder = started
    (folder / "go").touch()
    host.sh(f"{AS_SITE} gk-wait --timeout 250 {job}")
    assert host.sh(f"{AS_SITE} gk-log --json {job}").count('"event": "attempt"') == 1
    return host.sh(f"{AS_SITE} gk-output --stdout {job}")


def await_in_journal(host, text, times=1):
    host.space.wait_for(lambda: host.sh(f"journalctl -u {UNIT}").count(text) >= times)


def test_systemd_has_nothing_against_the_units(host):
    assert host.sh("systemd-analyze verify --man=no /usr/lib/systemd/system/gridkit* 2>&1") == ""


def test_work_outlives_a_restart_a_kill_and_a_stop(host):
    here = start_job(host, "here", "echo whole")
    there = start_job(host, "there", "echo $SLURM_JOB_PARTITION", "farm")
    starts = host.sh(f"journalctl -u {UNIT}").count("started: version")
    host.sh(f"systemctl restart {UNIT}")
    await_in_journal(host, "stopped by SIGTERM")
    await_in_journal(host, "started: version", starts + 1)
    host.sh(f"kill -KILL $(systemctl show --value -p MainPID {UNIT})")
    await_in_journal(host, "started: version", starts + 2)
    host.sh(f"systemctl stop {UNIT}; touch {here[1]}/go; systemctl start {UNIT}")
    assert [output_of(host, each) for each in (here, there)] == ["whole\n", "grid\n"]


def test_a_job_cannot_write_to_the_system(host):
    host.sh("install -d -o gridkit /etc/open /usr/local/open")
    body = "touch /etc/open/x /usr/local/open/x 2>&1 | grep -c Read-only"
    assert output_of(host, start_job(host, "probe", body)) == "2\n"


def test_sudo_starts_the_launcher_and_its_work_outlives_a_restart(host):
    host.sh(f"""
        getent group gridkit-jobs || groupadd gridkit-jobs
        useradd --system --groups gridkit-jobs gk-ana
        install -m 440 /usr/share/gridkit/sudoers/gridkit /etc/sudoers.d/
        {AS_SITE} gk-admin ce set local --launcher sudo
        {AS_SITE} gk-admin scientist set ana --account gk-ana""")
    job = start_job(host, "own", "id -un; grep CapBnd /proc/self/status", scientist="ana")
    host.sh(f"systemctl restart {UNIT}")
    account, _, capabilities = output_of(host, job).split()
    assert (account, int(capabilities, 16) & CAP_SYS_ADMIN) == ("gk-ana", 0)


def test_every_log_goes_on_after_rotation(host):
    def request(text):
        host.sh(f"SSH_ORIGINAL_COMMAND={text} {AS_SITE} gk-shell ana")

    def print_from_ces(text):
        """Through the descriptors that the CEs' processes hold."""
        held = host.sh(f"find /proc/[0-9]*/fd/2 -lname '{SITE}/*' 2> /dev/null", None).split()
        flags = [host.sh(f"grep flags {each.replace('/fd/', '/fdinfo/')}", None) for each in held]
        assert held and all(int(each.split()[1], 8) & os.O_APPEND for each in flags if each)
        host.sh("".join(f"echo {text} >> {each} || true\n" for each in held))

    jobs = [start_job(host, f"on-{ce}", "echo whole", ce) for ce in ("local", "farm")]
    request("help")
    print_from_ces("before")
    logs = host.sh(f"find {SITE} -type f -size +0 -name '*log'").split()
    assert host.sh("logrotate --force /etc/logrotate.d/gridkit 2>&1") == ""
    assert len(logs) == 3 and host.sh(f"cat {' '.join(logs)}") == ""
    request("queue")
    print_from_ces("after")
    assert [output_of(host, each) for each in jobs] == ["whole\n"] * 2
    logs.remove(audit := f"{SITE}/audit.log")
    lines = host.sh(f"tail -n 1 {audit}.1; cat {audit}").splitlines()
    assert [json.loads(line)["request"] for line in lines] == ["help", "queue"]
    assert host.sh(f"stat -c '%U %a' {audit}") == "gridkit 600\n"
    for log in logs:
        assert host.sh(f"zcat {log}.1.gz | tail -n 1; uniq {log}") == "before\nafter\n"


def test_a_node_announces_a_shutdown_that_systemd_has_scheduled(host):
    host.sh("""
        printf '[machine]\\nhs06_per_core = 10\\n' > /etc/gridkit/node.conf
        systemctl enable --now gridkit-machinefeatures.service gridkit-machinefeatures.path ||
            { journalctl -u gridkit-machinefeatures; exit 1; }""")
    assert host.sh("cat /etc/machinefeatures/hs06") == "10\n"
    host.sh("""mkdir -p /run/systemd/shutdown; cd /run/systemd/shutdown
        printf 'USEC=4000000000000000\\nMODE=reboot\\n' > new; mv new scheduled""")
    announced = "cat /var/lib/gridkit/machinefeatures/shutdowntime"
    assert host.space.wait_for(lambda: host.sh(announced, None)) == "4000000000\n"


def test_the_user_unit_keeps_work_through_a_restart(host):
    host.sh("""systemd-run --unit alices --uid alice -p Delegate=yes -p RuntimeDirectory=alice \
        -E XDG_RUNTIME_DIR=/run/alice /usr/lib/systemd/systemd --user""")

    def alice(lines, status=0):
        return host.sh(
            f"XDG_RUNTIME_DIR=/run/alice runuser -u alice -- sh -ec 'cd; {lines}'", status
        )

    host.space.wait_for(lambda: alice("systemctl --user is-system-running", None) == "running\n")
    home = host.space.home("alice")
    program = script(
        home / "job.sh", f"cd {home}; echo >> began; until [ -e go ]; do sleep .1; done"
    )
    write(home / "job.jdl", f'Executable = "{program}";')
    job = alice("systemctl --user enable --now gridkit-dispatch; gk-submit job.jdl").strip()
    host.space.wait_for((home / "began").exists)
    alice(f"systemctl --user restart gridkit-dispatch; touch go; gk-wait --timeout 250 {job}")
    assert (home / "began").read_text() == "\n"

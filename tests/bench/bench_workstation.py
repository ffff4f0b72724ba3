"""Files out and back over a real sshd, beside GNU parallel and `ssh cat`.

ssh starts `sshd -i` itself, so no port is opened. Debian's packages: openssh-server, parallel and
rsync.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from harness import medians, report, timed
from scratch_site import ScratchSite

FILES = 3000
PEERS_FILES = 100
LARGE_BYTES = 500 << 20
ROUND_TRIP = 0.05


def run(folder):
    near, distant = _ssh(folder, "near"), _ssh(folder, "distant", ROUND_TRIP)
    ours, delayed, peers = medians(
        3,
        lambda: _small_files(folder, near),
        lambda: _small_files(folder, distant),
        lambda: _parallel(folder, near),
    )
    report(f"{FILES:,} small files out and back over ssh", ours, "files/s")
    report("GNU parallel --sshlogin --controlmaster --trc", peers, "files/s")
    report("gridkit against GNU parallel", ours / peers, "times", at_least=30)
    report("with 50 ms of round trip, against without", delayed / ours, "times", at_least=0.7)
    with open(large := folder / "large", "wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(LARGE_BYTES >> 20))
        os.fsync(file.fileno())
    ours, peers = medians(1, lambda: _large(folder, near, large), lambda: _cat(folder, near, large))
    report("one large input, from submission to result", LARGE_BYTES / ours / 1e6, "MB/s")
    report("against ssh cat, then sync", peers / ours, "times", at_least=0.8)


def _ssh(folder, name, round_trip=0):
    """A command that logs in to the host `box`, whose home is a new folder."""
    (home := folder / name).mkdir(mode=0o700)
    key = home / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (home / "sshd_config").write_text(
        f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM no\n"
        f"LogLevel QUIET\nSetEnv HOME={home}\n"
    )
    server = ["/usr/sbin/sshd", "-i", "-f", f"{home}/sshd_config"]
    if not os.geteuid():  # root's sshd needs /run/sshd
        own_run = 'mount -t tmpfs tmpfs /run && mkdir /run/sshd && exec "$@"'
        server = ["unshare", "-m", "sh", "-c", own_run, "sh", *server]
    if round_trip:
        relay = str(Path(__file__).with_name("delay.py"))
        server = [sys.executable, "-IS", relay, str(round_trip / 2), *server]
    (home / "known_hosts").write_text(f"box {(home / 'key.pub').read_text()}")
    (home / "ssh_config").write_text(
        f"ProxyCommand {shlex.join(server)}\nIdentityFile {key}\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {home}/known_hosts\nBatchMode yes\n"
    )
    return f"ssh -F {home}/ssh_config"


def _site(folder, ssh):
    site = ScratchSite(folder)
    site.options["env"]["GRIDKIT_SSH"] = ssh
    site.run("gk-admin", "ce", "remove", "local")
    site.run("gk-admin", "ce", "add", "box", "--ssh", "box", "--slots", 2)
    return site


def _inputs(folder, count):
    names = [f"{number}.txt" for number in range(count)]
    for name in names:
        (folder / name).write_text(f"{name} {os.urandom(200).hex()}\n")
    return names


def _small_files(folder, ssh):
    site = _site(folder, ssh)
    names = _inputs(site.folder, FILES)
    site.write("list", "\n".join(names))
    job = 'Executable = "/bin/cp"; Arguments = "_PARAM_ copy"; InputSandbox = "_PARAM_";'
    path = site.write("job.jdl", f'{job} ParameterFile = "list"; OutputSandbox = "copy";')
    seconds = site.timed("gk-run", "--output", "out", path)
    for index, name in enumerate(names):
        assert (site.folder / f"out/{index}/copy").read_text() == (site.folder / name).read_text()
    return FILES / seconds


def _parallel(folder, ssh):
    (here := folder / f"parallel-{os.urandom(4).hex()}").mkdir()
    names = _inputs(here, PEERS_FILES)
    (here / "far/kept").mkdir(parents=True)  # or one job's clean-up removes another's folder
    options = ["--ssh", ssh, "--sshlogin", "2/box", "--controlmaster", "--workdir", f"{here}/far"]
    command = ["parallel", *options, "--trc", "{}.copy", "cp {} {}.copy", ":::", *names]
    seconds = timed(command, cwd=here, env={**os.environ, "HOME": str(here)})
    assert all((here / f"{name}.copy").read_text() == (here / name).read_text() for name in names)
    return PEERS_FILES / seconds


def _large(folder, ssh, path):
    site = _site(folder, ssh)
    job = f'Executable = "/usr/bin/stat"; Arguments = "-c %s large"; InputSandbox = "{path}";'
    seconds = site.timed("gk-run", "--output", "out", site.write("job.jdl", job))
    assert [int(each.read_text()) for each in site.folder.glob("out/**/stdout")] == [LARGE_BYTES]
    return seconds


def _cat(folder, ssh, path):
    with open(path, "rb") as file:
        return timed([*ssh.split(), "box", f"cat > {folder}/copy; sync {folder}/copy"], stdin=file)

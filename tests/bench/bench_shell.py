"""A status request beside gitolite's info, and the memory of a 2 GB upload and download."""

import os
import subprocess
import time

from harness import TOOLS, gridkit, medians, report, timed
from scratch_site import ScratchSite

MEGABYTES = 2048


def gitolite(folder):
    """Its forced command, with the environment for a request."""
    source = TOOLS / "gitolite/usr"
    environment = {
        "HOME": str(folder),
        "PATH": f"{source}/bin:{os.environ['PATH']}",
        "USER": "git",
        "SSH_CONNECTION": "127.0.0.1 1 127.0.0.1 22",
    }
    subprocess.run(
        [source / "bin/gitolite", "setup", "-a", "ana"],
        env=environment,
        check=True,
        capture_output=True,
    )
    shell = [source / "share/gitolite3/gitolite-shell", "ana"]
    return shell, {**environment, "SSH_ORIGINAL_COMMAND": "info"}


def request(site, words):
    return {"env": {**site.options["env"], "SSH_ORIGINAL_COMMAND": words}, "cwd": site.folder}


def transfer(site, words, **streams):
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    shell = subprocess.Popen(gridkit("gk-shell", "ana"), **request(site, words), **streams)
    _, status, usage = os.wait4(shell.pid, 0)
    shell.returncode = os.waitstatus_to_exitcode(status)
    assert shell.returncode == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def run(folder):
    site = ScratchSite(folder)
    for words in ("scientist add ana", "grant ana default", "app add default cat /bin/cat"):
        site.run("gk-admin", *words.split())
    for _ in range(20):
        site.run(
            "gk-submit",
            "--owner",
            "ana",
            site.write("small.jdl", 'Executable = "cat"; Parameters = 10;'),
        )
    site.run("gk-dispatch", "--drain")
    peer, environment = gitolite(folder)
    theirs, ours = medians(
        31,
        lambda: timed(peer, env=environment),
        lambda: timed(gridkit("gk-shell", "ana"), **request(site, "status")),
    )
    report("gitolite's info", theirs * 1000, "ms")
    report("gk-shell's status of 20 jobs", ours * 1000, "ms")
    report("  faster", theirs / ours, "times", at_least=3)
    site.write("job.jdl", 'Executable = "cat"; Arguments = "big";')
    with open(site.folder / "big", "wb") as file:
        for _ in range(MEGABYTES):
            file.write(os.urandom(1 << 20))
    packer = "import sys, tarfile, gzip; z = gzip.GzipFile('', 'wb', 0, sys.stdout.buffer); t = tarfile.open(fileobj=z, mode='w'); t.add('job.jdl'); t.add('big'); t.close(); z.close()"
    with (
        subprocess.Popen(
            [gridkit("")[0], "-c", packer], cwd=site.folder, stdout=subprocess.PIPE
        ) as tar,
        open(site.folder / "id", "w") as answer,
    ):
        upload = transfer(site, "submit", stdin=tar.stdout, stdout=answer)
    (site.folder / "big").unlink()
    site.run("gk-dispatch", "--drain")
    download = transfer(
        site, f"output {(site.folder / 'id').read_text().strip()}", stdout=subprocess.DEVNULL
    )
    for title, (seconds, megabytes) in (("upload", upload), ("download", download)):
        report(f"a 2 GB {title}", seconds, "s")
        report("  peak memory", megabytes, "MB", at_most=60)

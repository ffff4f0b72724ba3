"""A large sweep's own small inputs, which are packed in the spool and in the job's folder."""

import os
import random
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from sites import Background, admin, drain, script, shell_job, status, stdout_of, submit, write
from support import wait_until

from gridkit.base import file_pack
from gridkit.base.file_pack import FilePack, spread, write_pack
from gridkit.jobs.reading.reader import FEWEST_PACKED

NAMES = [f"{at}.txt" for at in range(FEWEST_PACKED)]
EACH = 'ForEach = "in/*"; Arguments = "_PARAM_";'


@pytest.fixture
def inputs():
    for name in NAMES:
        write(f"in/{name}", f"{name}\n")


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
def test_they_are_real_files_as_they_were_at_submission(gk, home):
    write("in/x[1]*", "odd\n", executable=True)
    write("in/y", "large\n" * 10_000)
    os.utime("in/0.txt", ns=(0, 1_500_000_000_123_456_789))
    body = 'head -n 1 "$1"; stat -c "%a %h %.9Y" "$1" >&2; [ "$1" != 7.txt ] || echo more >> "$1"'
    job = submit(shell_job(body, EACH))
    for name in NAMES:
        write(f"in/{name}", "changed")
    gk("gk-feed", "--once")
    assert [path.name for path in home.glob("jobs/*/unpacked/files/in/*")] == ["y"]
    drain()
    assert stdout_of(job).split() == [*NAMES, "odd", "large"]
    gk("gk-output", "--dir", "out", job)
    assert Path("out/0/stderr").read_text() == "644 1 1500000000.123456789\n"
    assert Path(f"out/{len(NAMES)}/stderr").read_text().startswith("755 1 ")
    (changed,) = Path("out").glob("*/*.txt")
    assert (str(changed), changed.read_text()) == ("out/7/7.txt", "7.txt\nmore\n")


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
def test_a_damaged_pack_holds_the_job_until_it_is_unpacked_again(gk, home):
    job = submit(shell_job('cat "$1"', EACH))
    gk("gk-feed", "--once")
    (home / "jobs" / job / "unpacked/files.db").write_bytes(b"damaged" * 100)
    drain(status=None)
    assert (status(job)["state"], status(job)["counts"]["done"]) == ("held", 0)
    gk("gk-release", job)
    drain()
    assert stdout_of(job).split() == NAMES


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
def test_a_verifier_finds_them_among_the_jobs_files(gk):
    verifier = script("verify", 'cmp stdout "$GRIDKIT_JOB_FILES/in/$2.txt"')
    admin("subproject set default --verifier", verifier)
    gk("gk-run", shell_job('cat "$1"', EACH))


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
def test_those_that_a_row_finds_by_a_wildcard_arrive(gk):
    rows = f'Parameters = {len(NAMES)}; InputSandbox = {{"job.sh", "in/_PARAM_.*"}};'
    gk("gk-run", shell_job("cat *.txt", rows))
    assert stdout_of("last").split() == NAMES


@pytest.mark.usefixtures("inputs")
def test_a_sweep_of_one_workunit_gets_all_that_a_wildcard_names(gk):
    write("own.0", "")
    rows = 'Parameters = 1; InputSandbox = {"job.sh", "own._PARAM_", "in/*"};'
    gk("gk-run", shell_job("ls -v | grep txt", rows))
    assert stdout_of("last").split() == NAMES


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("remover", [("gk-dispatch", "--drain"), ("gk-erase", "last")])
def test_their_removal_waits_for_a_hook_that_is_spreading_them(gk, home, monkeypatch, remover):
    unpacked = home / "jobs" / submit(shell_job("true", EACH)) / "unpacked"
    gk("gk-feed", "--once")
    started = []

    def start_remover(_):
        is_awaited = re.compile(f"-> FLOCK .*:{(unpacked / 'files.db').stat().st_ino} ").search
        started.append(stack.enter_context(Background(*remover)).process)
        wait_until(lambda: not unpacked.exists() or is_awaited(Path("/proc/locks").read_text()))
        assert sorted(os.listdir(unpacked / "files/in")) == sorted(NAMES)

    monkeypatch.setattr(file_pack, "sync_all", start_remover)
    with ExitStack() as stack:
        spread(f"{unpacked}/files")
        assert started[0].wait(30) == 0
    spread(f"{unpacked}/files")
    assert not unpacked.exists()


@pytest.mark.parametrize("seed", range(5))
def test_a_pack_gives_each_file_in_any_order_and_when_spread(seed):
    rng, folder = random.Random(seed), os.path.abspath("a ?#%41 folder")
    os.mkdir(folder)
    ends = ("", " é", "/b/c", os.fsdecode(b"\xff"))
    files = {
        f"{at}{rng.choice(ends)}": (rng.choice([0o644, 0o755]), rng.randrange(2**60), data)
        for at in range(150)
        for data in [rng.randbytes(rng.choice([0, 5, 20_000]))]
    }
    write_pack(folder, ((os.fsencode(path), *file) for path, file in files.items()))
    pack = FilePack(folder, rng.sample([*files, "absent"], 100))
    for path in rng.choices([*files, "absent"], k=300):
        assert pack.get(f"{folder}/{path}") == files.get(path)
    pack.close()
    spread(folder)
    for path, file in files.items():
        found = os.stat(path := f"{folder}/{path}")
        assert (found.st_mode & 0o777, found.st_mtime_ns, Path(path).read_bytes()) == file

"""A job's folder holds the inputs that were named, as they were, here and on a remote broker."""

import io
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from sites import stdout_of, submit, write

from gridkit.base.errors import BadInput
from gridkit.jobs import inputs
from gridkit.shell.intake import unpack


@pytest.fixture(params=["local", "remote"])
def run(request, gk):
    """Runs a job whose app is cat or stat, and returns what it printed."""
    broker = request.getfixturevalue("brokers")[0] if request.param == "remote" else None
    command = broker.run if broker else gk
    command("gk-admin", "app", "add", "default", "stat", shutil.which("stat"))
    if not broker:
        command("gk-admin", "app", "add", "default", "cat", "/bin/cat")

    def run_job(text):
        job = submit(write("job/j.jdl", text))
        command("gk-dispatch", "--drain")
        return stdout_of(job)

    return run_job


def test_a_double_star_reaches_every_depth_of_one_base_folder(run):
    for path in ("d/a.dat", "d/x/b.dat", "d/x/y/c.dat", "d/.old/a.dat", "job/d/z/b.dat"):
        write(path, f"{path} ")
    job = 'Executable = "cat"; Arguments = "a.dat b.dat c.dat z/b.dat";'
    found = run(job + 'InputSandbox = {"d/**/*.dat", "d/z"};')
    assert found.split() == ["d/a.dat", "d/x/b.dat", "d/x/y/c.dat", "job/d/z/b.dat"]


@pytest.mark.parametrize(
    "entries", ['{"data", "data/b.txt"}', '{"_PARAM_/*.txt", "data/b.txt"}; Parameters = {data}']
)
def test_entries_from_two_base_folders_never_merge(run, gk, entries):
    write("data/a.txt", "mine")
    write("job/data/b.txt", "other")
    job = write("job/j.jdl", f'Executable = "cat"; InputSandbox = {entries};')
    assert "by its absolute path" in gk("gk-submit", job, status=2).stderr


@pytest.mark.parametrize("more", ["", "Parameters = 2;"])
def test_inputs_keep_their_modification_times(run, more):
    times = {"src/old.o": 1_500_000_000_000_000_001, "src/new.c": 1_500_000_000_000_000_002}
    for path in times:
        write(path, "")
    times["src"] = 1_400_000_000_500_000_000
    for path, time in times.items():
        os.utime(path, ns=(time, time))
    job = (
        'Executable = "stat"; Arguments = "-c %.9Y src/old.o src/new.c src"; InputSandbox = "src";'
    )
    found = [int(line.replace(".", "")) for line in run(job + more).split()]
    assert found == [Path(path).stat().st_mtime_ns for path in times] * (2 if more else 1)


def test_would_match_agrees_with_the_file_system():
    rng = random.Random(3)
    for _ in range(40):
        write("/".join(["t", *rng.choices(["a", "b", ".c"], k=rng.randint(0, 3)), "f.x"]), "")
    held = sorted(str(path.relative_to("t")) for path in Path("t").rglob("*.x"))
    for _ in range(300):
        pattern = "/".join(rng.choices(["**", "*", "a", ".c", "[ab]", "*.x"], k=rng.randint(1, 4)))
        assert inputs.would_match(pattern, held) == set(inputs.find("t", pattern, pattern)), pattern


@pytest.mark.parametrize(("second", "cause"), [("./job.jdl", "twice"), ("link", "hard link")])
def test_a_file_that_tar_stores_twice_is_named(second, cause):
    os.link(write("job.jdl", ""), "link")
    packed = subprocess.check_output(["tar", "czf", "-", "job.jdl", second])
    with pytest.raises(BadInput, match=cause):
        unpack(io.BytesIO(packed), "upload", 1000, 10)

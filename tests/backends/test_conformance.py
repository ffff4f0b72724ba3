"""What every back end does, seen through the commands. conftest.py says how to add one."""

import json
import os
from functools import partial

import pytest
from sites import lines_in, write
from support import HANG_SECONDS, wait_until

from gridkit.jobs.reading.reader import FEWEST_PACKED

EACH = 'Arguments = "_PARAM_"; Parameters = '


def test_every_workunit_is_delivered_once_and_nothing_is_left(bed):
    write(bed.folder / "in.txt", "shared\n")
    more = f'{EACH}6; InputSandbox = "in.txt"; OutputSandbox = "out.txt";'
    job = bed.submit(f'echo "$1" >> {bed.folder}/ran; echo "$1 $(cat in.txt)" > out.txt', more)
    bed.drain()
    assert bed.output(job) == {f"{at}/out.txt": f"{at} shared\n" for at in range(6)}
    assert sorted(lines_in(bed.folder / "ran")) == list("012345")
    assert bed.leftovers() == []
    assert bed.run("gk-admin", "check").stdout == ""
    (ce,) = map(json.loads, bed.run("gk-admin", "ce", "list", "--json").stdout.splitlines())
    assert (ce["name"], ce["state"], ce["busy"]) == ("ce", "open", 0)
    assert bed.run("gk-match", bed.folder / "job.jdl").stdout == "ce\n"


@pytest.mark.slow
def test_each_workunit_of_a_large_sweep_gets_its_own_packed_input(bed):
    for at in range(FEWEST_PACKED):
        write(bed.folder / f"in/{at}.txt", f"{at}\n")
    more = f'{EACH}{FEWEST_PACKED}; InputSandbox = "in/_PARAM_.txt"; OutputSandbox = "out.txt";'
    job = bed.submit('cat "$1.txt" > out.txt', more)
    bed.drain()
    assert bed.output(job) == {f"{at}/out.txt": f"{at}\n" for at in range(FEWEST_PACKED)}


def test_a_failure_is_named_and_can_be_retried(bed):
    job = bed.submit(f'[ "$1" != 1 ] || [ -e {bed.folder}/mended ] || exit 3', f"{EACH}3;")
    bed.drain(status=1)
    record = bed.status(job)
    assert (record["state"], record["counts"]["done"]) == ("failed", 2)
    (failure,) = record["failures"]
    assert failure["workunits"] == [1] and failure["cause"]
    (bed.folder / "mended").touch()
    bed.run("gk-retry", job)
    bed.drain()
    assert bed.status(job)["counts"]["done"] == 3


def test_waves_hand_on_their_files_between_passes_from_cron(bed):
    job = bed.submit('echo "$1" >> out.txt', f'{EACH}2; Waves = 2; OutputSandbox = "out.txt";')
    bed.passes_until(lambda: bed.status(job)["state"] == "done")
    assert bed.output(job) == {"0/out.txt": "0\n0\n", "1/out.txt": "1\n1\n"}


def test_a_cancel_ends_what_runs_and_what_is_queued(bed):
    job = bed.submit("exec sleep 600", f"{EACH}12;")
    bed.passes_until(lambda: bed.status(job)["counts"]["running"])
    bed.cancel(job)
    record = bed.status(job)
    assert (record["state"], record["counts"]["cancelled"]) == ("cancelled", 12)
    assert bed.leftovers() == []


@pytest.mark.slow
def test_a_job_with_the_token_of_an_erased_one_gets_its_own_inputs(bed):
    more = f'{EACH}2; Waves = 2; InputSandbox = "in.txt"; OutputSandbox = "out.txt";'
    write(bed.folder / "in.txt", "old\n" * 1_100_000)  # so large that a node keeps its copy
    bed.run("gk-erase", bed.submit(f"head -n 1 in.txt > out.txt; touch {bed.folder}/ran", more))
    with_token = ("gk-submit", "--token", "same", bed.folder / "job.jdl")
    job = bed.run(*with_token).stdout.strip()
    bundles = partial(os.listdir, bed.home / "bundles")
    bed.passes_until(bundles)
    wait_until((bed.folder / "ran").exists, HANG_SECONDS)
    # That collects the first wave and sends no more, so the job's inputs stay where they are.
    wait_until(lambda: bed.run("gk-retry", job) and not bundles(), HANG_SECONDS)
    bed.run("gk-erase", job)
    write(bed.folder / "in.txt", "new\n")
    assert bed.run(*with_token).stdout.strip() == job
    bed.run("gk-feed", "--once")
    bed.drain()
    assert bed.output(job) == {"0/out.txt": "new\n", "1/out.txt": "new\n"}
    assert bed.leftovers() == []

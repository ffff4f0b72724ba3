"""A script that works by hand gives the same files and streams as one workunit and as many.

To add one, put it in idioms/. It starts beside the files of idiom_inputs.py.
"""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from backends.idiom_inputs import FOLDERS, make_inputs
from sites import write

pytestmark = pytest.mark.slow

IDIOMS = sorted(path for path in Path(__file__).with_name("idioms").iterdir() if path.is_file())
STREAMS = ("stdout", "stderr")
REPEATS = 3  # in a row, so that most find a folder that the same script has just used
# No runner of gridkit's is on a volunteer's machine, so there the app must wait for its helpers.
APP = """#!/bin/bash
set -o pipefail
chmod +x "$1" && { "./$1" 3>&1 >&4 | cat; } 4>&1
"""


def files_in(folder):
    """The bytes of each file, by its path. Python's cache differs from one run to the next."""
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


def run_by_hand(idiom, parent, on_a_node):
    """Its streams, and the files that it made or changed."""
    folder, temporary = parent / idiom.name, parent / f"{idiom.stem}.tmp"
    temporary.mkdir()
    before = files_in(folder)
    # Every helper inherits this pipe, so its end comes when the last of them has finished.
    reading, writing = os.pipe()
    done = subprocess.run(
        on_a_node(f"./{idiom.name}", folder),
        cwd=folder,
        env={"PATH": os.environ["PATH"], "TMPDIR": str(temporary)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        pass_fds=[writing],
        check=False,
    )
    os.close(writing)
    with open(reading, "rb") as helpers:
        helpers.read()
    assert done.returncode == 0, (idiom.name, done.stderr)
    made = {path: data for path, data in files_in(folder).items() if before.get(path) != data}
    assert made or done.stdout, f"{idiom.name} leaves nothing to compare"
    return {**made, "stdout": done.stdout, "stderr": done.stderr}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    make_inputs(folder)
    return folder


def all_by_hand(inputs, parent, on_a_node=lambda program, folder: [program]):
    """The path of `parent` must be short, since a socket goes in it."""
    for idiom in IDIOMS:  # first, since a fork would keep a script that is being written busy
        shutil.copytree(inputs, parent / idiom.name)
        shutil.copy(idiom, parent / idiom.name)
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda idiom: run_by_hand(idiom, parent, on_a_node), IDIOMS)
    return dict(zip((idiom.name for idiom in IDIOMS), results))


@pytest.fixture(scope="module")
def by_hand(inputs, tmp_path_factory):
    return all_by_hand(inputs, tmp_path_factory.mktemp("h"))


def jdl_list(names):
    return "{" + ", ".join(map(json.dumps, names)) + "}"


def inputs_named_in(name, inputs):
    text = Path(__file__).with_name("idioms").joinpath(name).read_text()
    return [each for each in sorted(os.listdir(inputs)) if re.search(rf"\b{each}\b", text)]


def jobs_for_a_runner(names, inputs, folder):
    """Each JDL text, with the script of each of its workunits."""
    jobs = {}
    for name in names:
        sandbox = jdl_list([name, *inputs_named_in(name, inputs)])
        jobs[f'Executable = "{name}"; InputSandbox = {sandbox};'] = [name]
    rows = [name for name in names for _ in range(REPEATS)]
    write(folder / "rows", "".join(f"{name}\n" for name in rows))
    sweep = f"""Executable = "_PARAM_"; ParameterFile = "rows";
        InputSandbox = {jdl_list(["_PARAM_", *os.listdir(inputs)])};"""
    return {**jobs, sweep: rows}


def jobs_for_boinc(by_hand, inputs):
    """The same, and the reason for which each of the other texts must be refused."""
    nodes, refused = {}, {}
    for name, files in by_hand.items():
        used = inputs_named_in(name, inputs)
        outputs = [path for path in files if path not in STREAMS]
        text = (
            f'Executable = "app"; Arguments = "{name}"; InputSandbox = {jdl_list([name, *used])};'
        )
        if set(used) & set(FOLDERS):
            refused[f'Subproject = "lab"; {text} OutputSandbox = {{}};'] = "cannot take the folder"
        elif any("/" in path for path in outputs):  # named, they would lose their paths
            refused[f'Subproject = "lab"; {text} OutputSandbox = "**";'] = "name the files"
        else:
            nodes[name] = f"{text} OutputSandbox = {jdl_list(outputs)};"
    jobs = {f'Subproject = "lab"; {text}': [name] for name, text in nodes.items()}
    listed = ", ".join(f"[{text}]" for text in nodes.values())
    jobs[f'Subproject = "lab"; Type = "collection"; Nodes = {{{listed}}};'] = list(nodes)
    return jobs, refused


def test_each_gives_what_it_gives_by_hand(bed, inputs, by_hand):
    if hasattr(bed, "on_a_node"):  # its nodes have another system, with other versions of tools
        (bed.folder / "h").mkdir()
        by_hand = all_by_hand(inputs, bed.folder / "h", bed.on_a_node)
    assert len(by_hand) >= 30
    shutil.copytree(inputs, bed.folder / "work")
    (bed.folder / "work").chmod(0o755)  # the site may be another account's
    for idiom in IDIOMS:
        shutil.copy(idiom, bed.folder / "work")
    if bed.runs_only_apps:
        bed.run("gk-admin", "subproject", "add", "lab")
        bed.install_app(write(bed.folder / "app.sh", APP, executable=True))
        jobs, refused = jobs_for_boinc(by_hand, inputs)
        assert len(jobs) > len(refused) > 0
    else:
        jobs, refused = jobs_for_a_runner(list(by_hand), inputs, bed.folder / "work"), {}
    texts = enumerate([*jobs, *refused])
    ids = bed.submit_all([write(bed.folder / f"work/{at}.jdl", text) for at, text in texts])
    drained = bed.drain(status=None)
    bed.run("gk-output", "--dir", bed.folder / "out", *ids[: len(jobs)], status=None)
    differences = {}
    for job, names in zip(ids, jobs.values()):
        for index, name in enumerate(names):
            got, wanted = files_in(bed.folder / f"out/{job}/{index}"), by_hand[name]
            for path in {*got, *wanted}:
                if got.get(path) != wanted.get(path):
                    where = f"{name}, as one of {len(names)}: {path}"
                    differences[where] = f"{got.get(path)!r:.200} for {wanted.get(path)!r:.80}"
    assert not differences, "\n".join([*map(": ".join, differences.items()), drained.stderr])
    records = bed.run("gk-status", "--json", *ids).stdout.splitlines()
    states = [json.loads(record)["state"] for record in records]
    assert states[: len(jobs)] == ["done"] * len(jobs), drained.stderr
    for record, reason in zip(records[len(jobs) :], refused.values()):
        assert reason in record
        assert not json.loads(record)["counts"]["done"]

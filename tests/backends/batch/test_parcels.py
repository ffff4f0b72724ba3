"""Bundles that travel as a job's files: what is packed, and what is made of what comes back."""

import io
import json
import os
import random
import shutil
from pathlib import Path

import pytest
from sites import write

from gridkit.backends.batch.parcels import pack_bundle, receive
from gridkit.bundle import parcel, travel
from gridkit.bundle.records import Manifest
from gridkit.bundle.shared import RUNNER, SharedFolder

NAMES = ("a", "a b", "a,b", "$(x)", "-", "new\nline", "é", os.fsdecode(b"\xff"), ".hidden", "a.b")


def listing(folder):
    return {
        str(path.relative_to(folder)): (
            path.stat().st_mode,
            path.stat().st_mtime_ns,
            path.is_file() and path.read_bytes(),
        )
        for path in Path(folder).rglob("*")
    }


def unpacked(path, folder):
    folder.mkdir()
    with open(path, "rb") as file:
        parcel.unpack(file, str(folder), str(path))
    return listing(folder)


@pytest.mark.parametrize("seed", range(5))
def test_any_tree_comes_out_as_it_went_in_and_a_part_makes_nothing(tmp_path, seed):
    chance, folders = random.Random(seed), [tmp_path / "in/top"]
    folders[0].mkdir(parents=True)
    for _ in range(25):
        if (path := chance.choice(folders) / chance.choice(NAMES)).exists():
            continue
        if chance.random() < 0.4:
            path.mkdir(chance.choice((0o700, 0o755)))
            folders.append(path)
        else:
            path.write_bytes(
                chance.randbytes(chance.choice((0, 9, parcel.LARGE - 1, parcel.LARGE)))
            )
            path.chmod(chance.choice((0o400, 0o644, 0o755)))
    source, packed = str(tmp_path / "in"), tmp_path / "parcel"
    parcel.save(source, parcel.contents(source, ["top"]), str(packed), shutil.copyfile)
    assert unpacked(packed, tmp_path / "out") == listing(source)
    for at, path in enumerate(tmp_path.glob("parcel*")):
        whole = path.read_bytes()
        path.write_bytes(whole[: chance.randrange(len(whole))])
        with pytest.raises(parcel.Incomplete):
            unpacked(packed, tmp_path / f"part{at}")
        assert not listing(tmp_path / f"part{at}")
        path.write_bytes(whole)


@pytest.mark.parametrize(
    "index",
    [
        *([[name, 0o100644, 0, 0]] for name in ("../x", "/x", "", ".", "a/b", "a\0", "a" * 256, 7)),
        [["a", 0o100644, 0, 0], ["a/b", 0o100644, 0, 0]],
        [["a", 0o100644, 0, 0]] * 2,
        [["a", 0o100644, 0, -1], ["b", 0o100644, 0, 1]],
        {"a": 1},
    ],
)
def test_a_bad_index_makes_nothing(tmp_path, index):
    (tmp_path / "out").mkdir()
    with pytest.raises(parcel.Incomplete):
        parcel.unpack(io.BytesIO(json.dumps(index).encode() + b"\n"), str(tmp_path / "out"))
    assert not listing(tmp_path / "out") and not (tmp_path / "x").exists()


@pytest.fixture
def bundle(tmp_path):
    root = tmp_path / "root"
    for name in ("used", "unused", "dir/used", "dir/unused"):
        (root / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        write(root / "files" / name, name)
    for name in ("bundles", "runner/gridkit"):
        (root / name).mkdir(parents=True)
    folder = SharedFolder(f"{root}/bundles/1")
    task = {"index": 0, "inputs": ["dir/used"], "command": ["app"]}
    manifest = Manifest(shared={"inputs": ["used"]}, tasks=[task], input_folder=f"{root}/files")
    manifest.awaited = [manifest.input_folder]
    folder.create(manifest)
    pack_bundle(folder.path, f"{root}/runner")
    return folder


def test_only_the_inputs_that_a_bundle_uses_travel(bundle, tmp_path):
    sent = unpacked(f"{bundle.path}/outward/parcel", tmp_path / "node")
    inputs = {name for name, (*_, data) in sent.items() if data and name.startswith("files")}
    assert inputs == {"files/used", "files/dir/used"}


def test_a_bundle_keeps_its_runner_when_another_agent_zips_that_too(bundle, tmp_path):
    sent = Path(bundle.path, "outward/runner.zip")
    before = sent.read_bytes()
    write(tmp_path / "later", "of another size").rename(tmp_path / "root/runner/runner.zip")
    assert sent.read_bytes() == before


def line_of_news(folder, number, run="first"):
    (folder / f"results/{number}").mkdir(parents=True, exist_ok=True)
    names = [f"results/{number}/out", f"report.{number}", "may-run", "finished"]
    for name in names:
        write(folder / name, run)
    parcel.pack(str(folder), parcel.contents(str(folder), names), packed := io.BytesIO())
    news = travel.News(run=run, claimant=RUNNER, started=number + 1, current=number)
    news.pulse, news.is_finished = 0, False
    return travel.encode_news(news, packed.getvalue())


def test_news_may_come_in_any_pieces_among_other_text_and_a_second_start_is_ignored(
    bundle, tmp_path
):
    node, chance = tmp_path / "node", random.Random(1)
    lines = [b"welcome", line_of_news(node, 0), b"gridkit-news ?\n", line_of_news(node, 1)]
    stream = io.BytesIO(b"".join([*lines, line_of_news(node, 2, "second")]))
    with open(f"{bundle.path}/news", "ab", buffering=0) as news:
        while news.write(stream.read(chance.randrange(1, 90))):
            receive(bundle.path)
            assert len(bundle.report_paths()) == len(os.listdir(bundle.results))
    os.remove(f"{bundle.path}/received")  # as after a power cut
    receive(bundle.path)
    assert (bundle.claimant(), bundle.started(), bundle.current()) == (RUNNER, 2, 1)
    assert sorted(os.listdir(bundle.results)) == ["0", "1"] and not bundle.is_finished()


def test_a_bundle_that_was_withdrawn_delivers_nothing(bundle, tmp_path):
    Path(bundle.path, "news").write_bytes(line_of_news(tmp_path / "node", 0))
    assert bundle.withdraw()
    receive(bundle.path)
    assert (bundle.report_paths(), bundle.started()) == ([], 0)


def test_a_jobs_folder_travels_whole_and_as_it_was_if_an_argument_leads_into_it(tmp_path):
    for name in ("a.bam", "index"):
        write(tmp_path / "root/files" / name, "x" * parcel.LARGE)
    for name in ("bundles", "runner/gridkit"):
        (tmp_path / "root" / name).mkdir(parents=True)
    folder, files = SharedFolder(f"{tmp_path}/root/bundles/1"), f"{tmp_path}/root/files"
    task = {"index": 0, "command": ["app", "/site/a.bam"]}
    manifest = Manifest(tasks=[task], input_folder=files, site_input_folder="/site")
    manifest.awaited = [files]
    folder.create(manifest)
    pack_bundle(folder.path, f"{tmp_path}/root/runner")
    write(tmp_path / "later", "of another size").rename(f"{files}/index")
    unpacked(f"{folder.path}/{travel.OUTWARD}/{travel.PARCEL}", tmp_path / "node")
    assert sorted(os.listdir(tmp_path / "node/files")) == ["a.bam", "index"]

"""Inputs cross once and are checked, and copies resume in both directions."""

import os
import random
from pathlib import Path

import pytest

from gridkit.backends.batch.place import LinkDown, no_progress
from gridkit.backends.batch.tree_stream import write_trees
from gridkit.backends.ssh import start
from gridkit.backends.ssh.store import Digest, Store, digest_of
from gridkit.backends.ssh.transfers import _File
from gridkit.backends.ssh.wire import MOST_BYTES
from gridkit.base.files import remove_tree
from gridkit.bundle.records import Manifest
from gridkit.bundle.shared import SharedFolder

SIZE = 3 << 20


def make_tree(chance):
    os.makedirs("tree/sub/empty")
    for number, size in enumerate([0, 1, 5000, 5000, SIZE]):
        path = Path(chance.choice(["tree", "tree/sub"]), os.fsdecode(b"\xff %d" % number))
        path.write_bytes(chance.randbytes(size))
        path.chmod(chance.choice([0o400, 0o644, 0o755]))
    Path("tree/twin").write_bytes(b"same")
    Path("tree/sub/twin").write_bytes(b"same")
    Path("tree/twin").chmod(0o700)


def described(top):
    return {
        path.relative_to(top): (
            path.stat().st_mode,
            path.stat().st_mtime_ns,
            path.is_file() and path.read_bytes(),
        )
        for path in Path(top).rglob("*")
    }


def test_an_input_crosses_once_unless_its_stored_copy_is_damaged(far):
    make_tree(random.Random(1))
    host, said = far(), []
    host.place.prepare(host.paths, create=True)

    def send(job):
        said.clear()
        host.place.put(
            host.paths, {f"{host.paths.inputs}/{job}": "tree"}, lambda x="": said.append(x)
        )
        assert described(f"{host.paths.inputs}/{job}") == described("tree")
        return any(each.startswith("sending inputs to far: ") for each in said)

    assert send("first") and not send("second")
    large = max(Path(host.paths.inputs, "first").rglob("*"), key=os.path.getsize)
    large.chmod(0o600)
    with open(large, "r+b") as file:
        file.write(b"damage")
    assert described(f"{host.paths.inputs}/second") == described("tree")
    assert send("third")


def test_large_inputs_that_begin_alike_are_told_apart_and_twins_cross_once(far):
    host, data = far(counts=True), random.Random(2).randbytes(SIZE)
    host.place.prepare(host.paths, create=True)
    for job, ends in enumerate(["aa", "b", "ab"]):
        os.mkdir(tree := str(job))
        for number, end in enumerate(ends):
            Path(tree, str(number)).write_bytes(data + end.encode())
        host.place.put(host.paths, {f"{host.paths.inputs}/{job}": tree}, no_progress)
        assert described(f"{host.paths.inputs}/{job}") == described(tree)
    host.place.link.close()
    assert 2 * SIZE < host.ssh.carried("up") < 2.5 * SIZE


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_copies_resume_after_a_cut_at_any_byte(far, monkeypatch, seed):
    monkeypatch.setattr("gridkit.backends.ssh.traffic._LARGEST_PIECE", 1 << 16)
    make_tree(chance := random.Random(seed))
    host, code = far(counts=True), len(start.server_code(1))
    host.place.prepare(host.paths, create=True)

    def through_cuts(direction, copy):
        host.place.link.close()
        before = host.ssh.carried(direction)
        host.ssh.set(cuts=[[direction, chance.randrange(SIZE // 4, SIZE // 3)] for _ in range(3)])
        for _ in range(3):
            with pytest.raises(LinkDown):
                copy()
        copy()
        host.place.link.close()
        assert host.ssh.carried(direction) - before < SIZE * 1.15 + 4 * code

    def fetch():
        remove_tree("back/0")
        write_trees("back", host.place.get(host.paths.inputs, ["0"], "partial", no_progress))

    target = {f"{host.paths.inputs}/0": "tree"}
    through_cuts("up", lambda: host.place.put(host.paths, target, no_progress))
    os.mkdir("back")
    through_cuts("down", fetch)
    assert described("back/0") == described("tree")


def test_a_damaged_part_is_not_built_on(far):
    make_tree(random.Random(3))
    host = far()
    target = {f"{host.paths.inputs}/0": "tree"}
    host.place.prepare(host.paths, create=True)
    host.place.put(host.paths, target, no_progress)
    for folder in ("back", "again"):
        os.mkdir(folder)
        write_trees(folder, host.place.get(host.paths.inputs, ["0"], "partial", no_progress))
        assert described(f"{folder}/0") == described("tree")
        (kept,) = Path("partial").iterdir()
        kept.unlink()
        kept.write_bytes(bytes(1000))
    remove_tree(f"{host.paths.inputs}/0")
    stored = max(Path(host.paths.store).iterdir(), key=os.path.getsize)
    stored.unlink()
    large = max(Path("tree").resolve().rglob("*"), key=os.path.getsize)
    Store(host.paths.store).add(_File(str(large), SIZE, no_progress).key, "", SIZE, 0, bytes(1000))
    with pytest.raises(BlockingIOError):
        host.place.put(host.paths, target, no_progress)
    host.place.put(host.paths, target, no_progress)
    assert described(f"{host.paths.inputs}/0") == described("tree")


@pytest.mark.parametrize("key", ["", "6.hint-version"], ids=["small", "large"])
def test_two_senders_of_one_file_leave_it_whole(key):
    Path("file").write_bytes(b"abcdef")
    name = digest_of("file", 6, no_progress)
    key = key or name
    first, second = Store("store", sender="one"), Store("store", sender="two")
    first.make()
    for store in (first, second):
        assert store.begin(key, name, 6) == 0
        store.add(key, name, 6, 0, b"abc")
    for store in (first, second):
        store.add(key, name, 6, 3, b"def")
        assert Path("store", name).read_bytes() == b"abcdef"
    assert os.listdir("store") == [name]


def test_a_copy_whose_part_was_taken_over_adds_no_more():
    Path("file").write_bytes(b"abcdef")
    name, old, new = digest_of("file", 6, no_progress), Store("store"), Store("store")
    old.make()
    old.add("key", name, 6, 0, b"abc")
    assert new.begin("key", name, 6) == 3
    new.add("key", name, 6, 3, b"def")
    with pytest.raises(BlockingIOError):
        old.add("key", name, 6, 3, b"def")
    assert {each.name: each.read_bytes() for each in Path("store").iterdir()} == {name: b"abcdef"}


def test_a_digest_is_the_same_however_a_file_is_read_and_depends_on_every_byte(monkeypatch):
    monkeypatch.setattr("gridkit.backends.ssh.store._BLOCK", 4)
    monkeypatch.setattr("gridkit.backends.ssh.store._SEGMENT", 8)
    chance, digests = random.Random(5), set()
    for size in range(1, 60):
        Path("file").write_bytes(data := bytes(size - 1) + b"x")
        resumed = Digest().read("file", cut := chance.randrange(size), no_progress)
        resumed.update(data[cut:])
        assert resumed.text() == digest_of("file", size, no_progress)
        Path("file").write_bytes(bytes(size))
        digests |= {resumed.text(), digest_of("file", size, no_progress)}
    assert len(digests) == 2 * 59


def test_the_store_drops_only_what_no_job_uses_and_only_in_time():
    os.mkdir("store")
    for name in ("used", "unused", "unused.part"):
        Path("store", name).touch()
    os.link("store/used", "staged")
    Store("store").sweep(3600)
    assert len(os.listdir("store")) == 3
    Store("store").sweep(0)
    assert os.listdir("store") == ["used"]


def test_a_large_input_that_is_rewritten_on_its_way_is_sent_again(far, monkeypatch):
    monkeypatch.setattr("gridkit.backends.ssh.traffic._LARGEST_PIECE", 1 << 16)
    host, source = far(), Path("app")
    host.place.prepare(host.paths, create=True)
    source.write_bytes(b"a" * SIZE)
    os.utime(source, (1, 1))

    def rewrite(transfer=""):
        if transfer and source.stat().st_mtime == 1:
            source.write_bytes(b"b" * SIZE)

    copies = {(target := f"{host.paths.inputs}/0"): "app"}
    with pytest.raises(BlockingIOError, match="changed"):
        host.place.put(host.paths, copies, rewrite)
    host.place.put(host.paths, copies, no_progress)
    assert Path(target).read_bytes() == source.read_bytes()


def test_a_result_that_is_dated_centuries_ahead_comes_back(far):
    os.makedirs("there/0")
    os.mkdir("back")
    Path("there/0/file").write_bytes(b"data")
    os.utime("there/0/file", (10**10,) * 2)  # in 2286
    write_trees("back", far().place.get(os.path.abspath("there"), ["0"], "partial", no_progress))
    assert Path("back/0/file").read_bytes() == b"data"


@pytest.mark.slow
def test_a_manifest_may_be_larger_than_a_message(far):
    host = far()
    host.place.prepare(host.paths, create=True)
    tasks = [{"index": 0, "inputs": ["n" * MOST_BYTES]}]
    manifests = {f"{host.paths.bundles}/1": Manifest(shared={}, tasks=tasks)}
    host.place.create_bundles(host.paths, manifests, no_progress)
    assert [SharedFolder(path).manifest().tasks == tasks for path in manifests] == [True]

"""A slot's copies of the inputs are as they were sent, whatever the workunit before has done."""

import mmap
import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

from gridkit.base.files import remove_tree
from gridkit.bundle.records import Manifest
from gridkit.node.sandbox.scratch_space import ScratchSpace


def described(path):
    """Contents, mode and time of everything at a path."""
    path, found = Path(path), os.lstat(path)
    inside = (
        {each.name: described(each) for each in path.iterdir()}
        if path.is_dir()
        else path.read_bytes()
    )
    return inside, found.st_mode, found.st_mtime_ns, found.st_gid, os.listxattr(path)


def overwrite_unseen(path, _):
    found = path.stat()
    path.write_bytes(b"?" * found.st_size)
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def overwrite_mapped(path, _):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = memory[0] ^ 1


MISCHIEF = [
    overwrite_unseen,
    overwrite_mapped,
    lambda path, _: path.write_text("new"),
    lambda path, _: remove_tree(str(path)),
    lambda path, _: path.chmod(0o500),
    lambda path, _: os.utime(path),
    lambda path, _: os.chown(path, -1, 5),
    lambda path, _: os.setxattr(path, "user.mark", b"1"),
    lambda path, _: (path / "added").write_text("x"),
    lambda path, _: (path / "added-folder/deep").mkdir(parents=True),
    lambda path, other: path.rename(other),
    lambda path, other: shutil.copy2(other, path),
    lambda path, other: os.link(other, f"{path}.link"),
    lambda path, _: (remove_tree(str(path)), path.mkdir()),
    lambda path, _: (remove_tree(str(path)), path.write_text("was a folder")),
    lambda path, _: (path.rename(f"{path}.moved"), path.symlink_to(f"{path.name}.moved")),
]


@pytest.fixture(params=[None, "/dev/shm"], ids=["disk", "memory"])
def scratch(request):
    folder = tempfile.mkdtemp(dir=request.param)
    yield folder
    remove_tree(folder)


@pytest.mark.parametrize("seed", range(4))
def test_no_workunit_sees_what_another_did(tmp_path, scratch, seed):
    chance, stored = random.Random(seed), tmp_path / "files"
    names = ["a", "b", "d/a", "d/b", "d/e/a", "d/e/f/a", "g/a", *(f"many/{n}" for n in range(70))]
    for at, name in enumerate(names):
        (stored / name).parent.mkdir(parents=True, exist_ok=True)
        (stored / name).write_text(f"{at:04}")
        os.utime(stored / name, (1e9, 1e9))
    manifest = Manifest(tasks=[], input_folder=str(stored), cache=f"{scratch}/cache")
    for runner in range(5):
        space = ScratchSpace(f"{scratch}/{runner}", manifest, "")
        space.make()
        for index in range(12):
            wanted = {name: f"{stored}/{name}" for name in ("a", "d", "g", "many")}
            wanted["b"] = f"{stored}/{chance.choice(['b', 'd/b', 'g'])}"
            space.enter(f"{space.path}/{index}", wanted)
            assert described(".")[0] == {name: described(path) for name, path in wanted.items()}
            assert os.listdir(space.temporary) == os.listxattr(space.temporary) == []
            paths = sorted(path for path in Path().rglob("*") if path.parent.name != "many")
            for act in chance.choices(MISCHIEF, k=chance.randrange(4)):
                try:
                    act(chance.choice(paths), chance.choice(paths))
                except (OSError, ValueError):
                    continue  # it makes no sense for that path
            if index % 3:
                Path(space.temporary, "junk").touch()
            elif "/shm/" not in scratch:  # older kernels have no such attributes in memory
                os.setxattr(space.temporary, "user.mark", b"1")
            space.leave()
        space.close(keep_copies=True)
    assert len(os.listdir(manifest.cache)) == 2  # one folder, with its stamps, served them all


def test_what_has_not_changed_is_not_copied_again(tmp_path):
    for at in range(80):
        (tmp_path / f"files/d{at % 2}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"files/d{at % 2}/{at}").write_text("x")
    manifest = Manifest(tasks=[], input_folder=f"{tmp_path}/files", cache=f"{tmp_path}/cache")
    seen = set()
    for runner in range(3):
        space = ScratchSpace(f"{tmp_path}/{runner}", manifest, "")
        space.make()
        space.enter(f"{space.path}/0", {name: f"{tmp_path}/files/{name}" for name in ("d0", "d1")})
        seen.add((os.stat("d0/0").st_ino, os.stat("d0/0").st_ctime_ns))
        Path("d0/2").write_text("changed")
        space.leave()
        space.close(keep_copies=True)
    assert len(seen) == 1


def test_a_folder_that_its_workunit_has_locked_is_read_and_then_used_again(scratch):
    os.chmod(scratch, 0o777)
    if not (child := os.fork()):
        status = 1
        try:
            os.setuid(os.getuid() or 65534)  # root is kept out of nothing
            space = ScratchSpace(f"{scratch}/own", Manifest(tasks=[], input_folder="/"), "")
            space.make()
            for index, mode in enumerate((0, 0o400, 0o100)):
                space.enter(f"{space.path}/{index}", {})
                Path(f"r{index}").touch()
                os.chmod(".", mode)
                assert space.changes().added == [f"r{index}"]
                space.leave()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0

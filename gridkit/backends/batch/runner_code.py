"""The runner's code as a folder that Python can run, kept in the site for the agent to stage."""

from __future__ import annotations

import os
import re
import zlib
from functools import cache

import gridkit
from gridkit.base.files import list_folder, read_file, remove_tree, sync_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_PACKAGES = ("base", "bundle", "node")
_MAIN = b"import sys\nfrom gridkit.node.runner.batch import main\nsys.exit(main(sys.argv[1:]))\n"


@cache
def sources_of(parts: tuple[str, ...]) -> dict[str, bytes]:
    """Some of gridkit's packages and modules, with all that they import at their top, by path.

    Read once: after an upgrade, a running dispatcher still writes bundles for this code.
    """
    root = os.path.dirname(os.path.dirname(gridkit.__file__))
    pending, sources = [f"gridkit/{part}" for part in parts if part.endswith(".py")], {}
    for part in parts:
        for top, _, names in os.walk(f"{root}/gridkit/{part}"):
            folder = os.path.relpath(top, root)
            pending += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    for path in pending:
        if path not in sources and os.path.isfile(f"{root}/{path}"):
            sources[path] = code = read_file(f"{root}/{path}")
            pending += _needed_by(path, code.decode())
    return dict(sorted(sources.items()))


def _needed_by(path: str, code: str) -> Iterator[str]:
    """The packages above a module, and the paths that its imports could mean."""
    while path := os.path.dirname(path):
        yield f"{path}/__init__.py"
    for module, names in re.findall(r"(?m)^from (gridkit\S*) import (\([^)]*|.*)", code):
        stem = module.replace(".", "/")
        yield from (f"{stem}.py", f"{stem}/__init__.py")
        yield from (f"{stem}/{name}.py" for name in re.findall(r"\b[a-z]\w*", names))


@cache
def _code() -> tuple[dict[str, bytes], int]:
    sources = {**sources_of(_PACKAGES), "__main__.py": _MAIN}
    return sources, zlib.crc32(repr(sources).encode())


def keep_runner(runners: str) -> str:
    """Returns this gridkit's runner among `runners`, which is named by its checksum."""
    sources, checksum = _code()
    keep_code(folder := f"{runners}/{checksum:08x}", sources)
    return folder


def keep_code(folder: str, sources: dict[str, bytes]) -> None:
    """Make a folder of these files appear whole and synced, unless it exists."""
    if os.path.isdir(folder):
        return
    draft = f"{os.path.dirname(folder)}/.{os.urandom(6).hex()}"
    try:
        for name, code in sources.items():
            os.makedirs(os.path.dirname(f"{draft}/{name}"), exist_ok=True)
            with open(f"{draft}/{name}", "wb") as file:
                file.write(code)
        sync_all([f"{top}/{name}" for top, _, names in os.walk(draft) for name in (".", *names)])
        os.rename(draft, folder)
    except OSError:
        remove_tree(draft)
        if not os.path.isdir(folder):  # otherwise another process was quicker
            raise


def drop_runners_but(current: str) -> None:
    runners, name = os.path.split(current)
    for other in list_folder(runners):
        if other != name and not other.startswith("."):
            remove_tree(f"{runners}/{other}")

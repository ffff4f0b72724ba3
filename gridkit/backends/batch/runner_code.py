"""The runner's code as a folder that Python can run, kept in the site for the agent to stage."""

from __future__ import annotations

import os
import zlib
from functools import cache

import gridkit
from gridkit.base.files import list_folder, read_file, remove_tree, sync_all

_PACKAGES = ("base", "bundle", "node")
_MAIN = b"import sys\nfrom gridkit.node.runner.batch import main\nsys.exit(main(sys.argv[1:]))\n"


@cache
def sources_of(parts: tuple[str, ...]) -> dict[str, bytes]:
    """Some of gridkit's packages and modules, with the packages above them, by path.

    Read once: after an upgrade, a running dispatcher still writes bundles for this code.
    """
    package, paths = os.path.dirname(gridkit.__file__), {gridkit.__file__}
    for part in parts:
        for top, _, names in os.walk(f"{package}/{part}"):
            paths.update(f"{top}/{name}" for name in names if name.endswith(".py"))
        paths.update([f"{package}/{part}"] if part.endswith(".py") else [])
        while part := os.path.dirname(part):
            paths.add(f"{package}/{part}/__init__.py")
    return {f"gridkit{path.removeprefix(package)}": read_file(path) for path in sorted(paths)}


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

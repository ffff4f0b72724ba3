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
def _code() -> tuple[dict[str, bytes], int]:
    """Read once: after an upgrade, a running dispatcher still writes bundles for this code."""
    package = os.path.dirname(gridkit.__file__)
    paths = [gridkit.__file__]
    for part in _PACKAGES:
        for top, _, names in os.walk(f"{package}/{part}"):
            paths += [f"{top}/{name}" for name in names if name.endswith(".py")]
    sources = {f"gridkit{path.removeprefix(package)}": read_file(path) for path in sorted(paths)}
    sources["__main__.py"] = _MAIN
    return sources, zlib.crc32(repr(sources).encode())


def keep_runner(runners: str) -> str:
    """Returns this gridkit's runner among `runners`, which is named by its checksum."""
    sources, checksum = _code()
    folder = f"{runners}/{checksum:08x}"
    if not os.path.isdir(folder):
        draft = f"{runners}/.{os.urandom(6).hex()}"
        try:
            for name, code in sources.items():
                os.makedirs(os.path.dirname(f"{draft}/{name}"), exist_ok=True)
                with open(f"{draft}/{name}", "wb") as file:
                    file.write(code)
            sync_all(
                [f"{top}/{name}" for top, _, names in os.walk(draft) for name in (".", *names)]
            )
            os.rename(draft, folder)
        except OSError:
            remove_tree(draft)
            if not os.path.isdir(folder):  # otherwise another process was quicker
                raise
    return folder


def drop_runners_but(current: str) -> None:
    runners, name = os.path.split(current)
    for other in list_folder(runners):
        if other != name and not other.startswith("."):
            remove_tree(f"{runners}/{other}")

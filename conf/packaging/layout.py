"""Where the files go under a prefix, for pip and for `make install` alike."""

from __future__ import annotations

import re
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
SHARE = "share/gridkit"
LIBRARY = f"{SHARE}/lib"
COMPLETIONS = "share/bash-completion/completions"

_PREFIX = "os.path.dirname(os.path.dirname(os.path.realpath(__file__)))"


def version() -> str:
    text = (SOURCE / "gridkit/__init__.py").read_text(encoding="utf-8")
    return str(re.findall(r'__version__ = "(.+)"', text)[0])


def sources(pattern: str) -> list[str]:
    paths = (path for path in SOURCE.glob(pattern) if path.is_file())
    return sorted(str(path.relative_to(SOURCE)) for path in paths if path.suffix != ".pyc")


def data_files() -> dict[str, str]:
    """The manual and conf/: each file, and its place."""
    pages = {page: f"share/man/man{page[-1]}/{Path(page).name}" for page in sources("man/*.[1-8]")}
    shipped = (name for name in sources("conf/**/*") if not name.startswith("conf/packaging/"))
    return {**pages, **{name: SHARE + name.removeprefix("conf") for name in shipped}}


def relocated(command: str, statement: str) -> str:
    """A file of bin/, with another way to find the package. In it, PREFIX is the folder above bin.

    The checkout's way would put the whole prefix ahead of the standard library.
    """
    before, after = command.split(f"sys.path.insert(0, {_PREFIX})")
    return before + statement.replace("PREFIX", _PREFIX) + after

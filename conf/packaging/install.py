"""What `make install` runs. It writes under the prefix alone, and needs no pip."""

from __future__ import annotations

import argparse
import compileall
import os
import re
import shutil
import sys
from pathlib import Path

from layout import COMPLETIONS, LIBRARY, SHARE, SOURCE, data_files, relocated, sources


def install(root: Path, prefix: str, interpreter: str) -> None:
    """`root` is where the files go now, and `prefix` where they will be when they run."""

    def put(source: str, place: str, text: str) -> None:
        target = _cleared(root / place)
        target.write_text(text, encoding="utf-8")
        target.chmod(0o755 if (SOURCE / source).stat().st_mode & 0o100 else 0o644)

    def adapted(source: str) -> str:
        paths = {"/usr/bin/gk-": f"{prefix}/bin/gk-"}
        return re.sub(
            r"/usr/bin/(gk-|(env )?python3\b)",
            lambda found: paths.get(found[0], interpreter),
            _text(source),
        )

    shutil.rmtree(root / LIBRARY, ignore_errors=True)  # an older version's modules
    for module in sources("gridkit/**/*.py"):
        put(module, f"{LIBRARY}/{module}", _text(module))
    if not compileall.compile_dir(root / LIBRARY, ddir=f"{prefix}/{LIBRARY}", quiet=1):
        sys.exit("the modules could not be compiled")
    for source, place in data_files().items():
        put(source, place, adapted(source))
    finding = f'sys.path.insert(0, PREFIX + "/{LIBRARY}")'
    for command in sources("bin/*"):
        put(command, command, relocated(adapted(command), finding))
        completion = _cleared(root / COMPLETIONS / Path(command).name)
        completion.symlink_to(os.path.relpath(f"{SHARE}/completion.bash", COMPLETIONS))
    for unit in sources("conf/systemd/*@.service"):
        put(unit, f"lib/systemd/system/{Path(unit).name}", adapted(unit))
    # systemd looks there under /usr, /usr/local and ~/.local.
    for unit in sources("conf/systemd/*[!@].service"):
        put(unit, f"share/systemd/user/{Path(unit).name}", adapted(unit))


def _text(source: str) -> str:
    return (SOURCE / source).read_text(encoding="utf-8")


def _cleared(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path


def main() -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("gridkit needs Python 3.9 or newer; name one with PYTHON=")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--destdir", default="")
    parser.add_argument("--prefix", required=True)
    parser.add_argument("--interpreter", help="for the #! lines; by default, this one")
    options = parser.parse_args()
    prefix = os.path.abspath(os.path.expanduser(options.prefix)).rstrip("/")
    os.umask(0o022)
    root = Path(f"{os.path.expanduser(options.destdir)}{prefix}/")
    try:
        install(root, prefix, options.interpreter or sys.executable)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")


if __name__ == "__main__":
    main()

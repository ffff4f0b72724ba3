"""The command that starts gridkit's far end through any login shell, and the code that it is sent.

The far shell finds a Python, which prints a marker and then reads the code from its input. All
that comes before the marker is the login's own chatter.
"""

from __future__ import annotations

import json
import re
import shlex
import zlib
from functools import cache

from gridkit.backends.batch.runner_code import sources_of
from gridkit.backends.batch.settings import PYTHON_NAMES, after_preamble

READY, NO_PYTHON = b"<gridkit ready>\n", b"<gridkit finds no Python>\n"

# These are sent with what they import at their top, so what is imported later must be named.
_SERVER = ("backends/ssh/server.py", "base/unix/libc.py", "base/unix/processes.py")
_WORKSTATION = (
    "base", "bundle", "node", "backends/gpus", "backends/local",
    "backends/batch/workstation/commands.py",
)  # fmt: skip

# The markers are spelt in two parts, so that a shell which echoes its commands prints none.
_FIND_PYTHON = """
for python in {names}; do
    if "$python" -ISc "import sys; sys.exit(sys.version_info < (3, 9))" 2>/dev/null </dev/null; then
        exec "$python" -Xutf8 -ISc {first_stage}
    fi
done
echo "<gridkit" "finds no Python>"
"""
# The alarm ends one whose broker falls silent before the code has come.
_FIRST_STAGE = """# gridkit
import json, os, signal, sys, zlib
def read(size):
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or os._exit(0)
    return data
signal.alarm(300)
print("<gridkit", "ready>", flush=True)
sources = json.loads(zlib.decompress(read(int(read(9)))))
signal.alarm(0)
exec(sources.pop(""))
"""
_IMPORTER = """
import importlib.machinery

class Importer:
    def find_spec(self, name, path, target=None):
        stem = name.replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in sources:
                return importlib.machinery.ModuleSpec(
                    name, self, origin=file, is_package=file != f"{stem}.py"
                )

    def create_module(self, spec):
        pass

    def exec_module(self, module):
        file = module.__spec__.origin
        exec(compile(sources[file], file, "exec"), vars(module))

sys.meta_path.insert(0, Importer())
from gridkit.backends.ssh.server import serve
serve(sources, %r)
"""


def remote_command(preamble: str, python: str = "") -> str:
    """One line that sh, csh and fish all read alike: what they would not is written in octal."""
    names = " ".join([*([shlex.quote(python)] if python else []), *PYTHON_NAMES])
    script = _FIND_PYTHON.format(names=names, first_stage=shlex.quote(_FIRST_STAGE))
    text = after_preamble(preamble, script).encode(errors="surrogateescape")
    escaped = re.sub(rb"[^ -~]|[!'\\%]", lambda found: b"\\%03o" % found[0][0], text)
    return f"""exec /bin/sh -c 'eval "$(printf "$0")"' '{escaped.decode()}'"""


def server_code(silence: float) -> bytes:
    packed = _packed(_SERVER, _IMPORTER % silence)
    return b"%9d%b" % (len(packed), packed)


def workstation_code() -> bytes:
    """What a workstation's queue runs."""
    return _packed(_WORKSTATION)


@cache
def _packed(parts: tuple[str, ...], main: str = "") -> bytes:
    sources = {name: code.decode() for name, code in sources_of(parts).items()}
    return zlib.compress(json.dumps({**sources, **({"": main} if main else {})}).encode(), 3)

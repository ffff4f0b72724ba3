"""gk-shell: the forced command of scientists' keys, and the login shell of the site's account."""

from __future__ import annotations

import os

from gridkit import __version__
from gridkit.base.errors import EXIT_OK, BadInput
from gridkit.shell.serving import serve

_USAGE = "usage: gk-shell NICK, with the request in SSH_ORIGINAL_COMMAND"


def main(argv: list[str]) -> int:
    request = os.environ.get("SSH_ORIGINAL_COMMAND")
    if argv in (["--help"], ["-h"], ["--version"]):
        print(f"gridkit {__version__}" if argv == ["--version"] else _USAGE)
        return EXIT_OK
    if len(argv) == 1 and not argv[0].startswith("-"):
        return serve(argv[0], request or "", os.environ.get("GRIDKIT_KEY"))
    if argv and (len(argv) != 2 or argv[0] != "-c"):
        raise BadInput(_USAGE)
    # sshd starts a login shell with -c and the key's forced command, if it has one. Otherwise it
    # passes what the client typed, which may look the same. Only sshd can set the variable.
    forced = _forced_command(argv[1]) if argv else None
    if forced and request is not None:
        nick, variables = forced
        os.environ.update(variables)
        return serve(nick, request, variables.get("GRIDKIT_KEY"))
    if forced and os.path.exists(f"{forced[1].get('GRIDKIT_HOME')}/store.db"):
        os.environ["GRIDKIT_HOME"] = forced[1]["GRIDKIT_HOME"]
    return serve(None, argv[1] if argv and not forced else "", None)


def _forced_command(text: str) -> tuple[str, dict[str, str]] | None:
    """The nick and variables of `[env NAME=VALUE...] [PYTHON...] gk-shell NICK`."""
    import shlex

    try:
        words = shlex.split(text)
    except ValueError:
        return None
    if len(words) < 2 or os.path.basename(words[-2]) != "gk-shell":
        return None
    pairs = (word.partition("=") for word in words[:-2])
    return words[-1], {
        name: value for name, _, value in pairs if name in ("GRIDKIT_HOME", "GRIDKIT_KEY")
    }

"""A CE's launcher: the command that starts gk-runner under another account."""

from __future__ import annotations

from gridkit.backends.interface import Option

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def _launcher(text: str) -> list[str]:
    """Parse --launcher into the command that starts gk-runner as {account}."""
    import shlex

    from gridkit.base.unix.processes import sibling_command

    words = ["sudo", "-n", "-H", "-u", "{account}"] if text == "sudo" else shlex.split(text)
    if not any("{account}" in word for word in words):
        raise ValueError("a launcher is sudo, or a command with {account} in it")
    return [*words, *sibling_command("gk-runner")]


LAUNCHER = Option(
    name="launcher", metavar="sudo|COMMAND", convert=_launcher, help="runs jobs as other accounts"
)


def launcher_for(launcher: Sequence[str], account: str) -> list[str]:
    return [word.replace("{account}", account) for word in launcher]


def why_not_launched(what: str, launcher: Sequence[str], account: str) -> str:
    """Why a program cannot run on this machine, which has no Landlock; empty if it can."""
    import pwd

    try:
        pwd.getpwnam(account)
    except KeyError:
        return unconfinable(what, f"no account {account}" if launcher else "no launcher")
    return "" if launcher else unconfinable(what, "no launcher")


def unconfinable(what: str, lack: str) -> str:
    return (
        f"{what} cannot be confined: the machine has no Landlock and {lack}; "
        "the administrator can set that up, or mark it --trusted"
    )

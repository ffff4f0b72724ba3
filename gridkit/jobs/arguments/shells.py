"""Finding the words of a command that a shell will read."""

from __future__ import annotations

import os
import re
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from gridkit.jobs.placeholders import Placeholders

SHELL = r"(?:r?ba|da|a|[mo]?k|lk|z|ya|po)?sh[\d.]*"  # those with the syntax of sh
# They run the command that follows their own options.
WRAPPERS = frozenset(
    """builtin busybox chrt command doas env exec flock ionice nice nohup numactl setsid srun stdbuf
    sudo taskset time timeout unshare xargs""".split()  # noqa: SIM905
)
# They join their arguments into a line for a shell.
_JOINING = frozenset("alias eval parallel rsh rush sg ssh trap watch".split())  # noqa: SIM905
# They take such a line after an option.
_WITH_OPTION = dict.fromkeys(("csh", "tcsh", "fish", "su", "runuser", "flock", "script"), "c") | {
    "env": "S",
    "sudo": "is",
}
_LONG_OPTIONS = ("--command", "--split-string", "--shell", "--login")
_TAKES_A_WORD = partial(re.fullmatch, r"[-+]\w*[oO]\w*|--(rc|init-)file")
_is_shell = re.compile(SHELL).fullmatch


def find_scripts(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The places of each shell with the option -c, and of its script."""
    for shell_at, word in enumerate(words):
        if _is_shell(os.path.basename(word)) and (at := _script_after(words, shell_at)):
            yield shell_at, at


def _script_after(words: Sequence[str], shell_at: int) -> int:
    at, has_script = shell_at + 1, False
    while at < len(words) and re.fullmatch(r"[-+][-\w]*", words[at]):
        option = words[at]
        has_script |= option[1:2] != "-" and "c" in option
        at += 2 if _TAKES_A_WORD(option) else 1
        if option in ("-", "--"):
            break
    return at if has_script and at < len(words) else 0


def shell_that_reads(
    words: Sequence[str], placeholders: Placeholders | None = None, *, but: int = 0
) -> str:
    """The program that would have a shell read the last of these words, or "" if none would.

    The script at the place `but` is left to the caller.
    """
    last = len(words) - 1
    for shell_at, at in find_scripts(words):
        if at == last != but:
            return words[shell_at]
    if placeholders and placeholders.are_in(words[0]) and 0 < last == _script_after(words, 0):
        return words[0]  # which may be a shell
    names = [os.path.basename(word) for word in words[: but or last]]
    for at, name in enumerate(names if names and names[0] in WRAPPERS else names[:1]):
        if name in _JOINING:
            return name
        if letters := _WITH_OPTION.get(name):
            # The options of env and sudo come before their command, which may have a -S too.
            for word in words[at + 1 : at + 3 if name in ("env", "sudo") else last + 1]:
                if re.match(rf"-[a-zA-Z]*[{letters}]", word) or word.startswith(_LONG_OPTIONS):
                    return name
                if name in ("env", "sudo") and not word.startswith("-"):
                    break
    return ""

"""gk-scratch: make a private scratch folder, and perhaps run a command in it."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from argparse import REMAINDER

from gridkit.base.errors import EXIT_OK
from gridkit.base.files import remove_tree
from gridkit.base.units import parse_size
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import say
from gridkit.node.scratch import make_scratch, starting_folder

_EXIT_CANNOT_RUN = 126
_EXIT_NOT_FOUND = 127
_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGQUIT)  # the command gets these by itself


def main(argv: list[str]) -> int:
    parser = Parser("gk-scratch", "Print a new scratch folder, or run a command in one.")
    add = parser.add_argument
    add("--need", metavar="SIZE", type=parse_size, help="the room that it must have")
    add("--keep", action="store_true", help="leave the folder after the command")
    add("command", metavar="COMMAND", nargs=REMAINDER, help="run it there, then remove the folder")
    options = parser.parse_args(argv)
    command = options.command[options.command[:1] == ["--"] :]
    folder = make_scratch(options.need)
    if not command:
        print(folder)
        return EXIT_OK
    try:
        return _run(command, folder)
    finally:
        if options.keep:
            say(f"kept {folder}")
        else:
            remove_tree(folder)


def _run(command: list[str], folder: str) -> int:
    program = command[0] if "/" in command[0] else shutil.which(command[0])
    if not program:
        say(f"{command[0]}: command not found")
        return _EXIT_NOT_FOUND
    environment = {**os.environ, "TMPDIR": folder, "PWD": folder, "OLDPWD": starting_folder()}
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not children:
            early.append(number)
        elif number in _PASSED_ON:
            children[0].send_signal(number)

    for number in (*_PASSED_ON, *_FROM_THE_TERMINAL):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup must reach the command
            signal.signal(number, pass_on)
    try:
        words = [os.path.abspath(program), *command[1:]]
        children.append(subprocess.Popen(words, cwd=folder, env=environment, close_fds=False))
    except OSError as error:
        say(f"{command[0]}: {error.strerror}")
        return _EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else _EXIT_CANNOT_RUN
    for pending in early:
        children[0].send_signal(pending)
    status = children[0].wait()
    return status if status >= 0 else 128 - status

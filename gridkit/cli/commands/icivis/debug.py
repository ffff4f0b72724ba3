"""icivis_debug."""

from __future__ import annotations

from gridkit.base.answers import Identity
from gridkit.base.errors import EXIT_OK, GridError, NotAllowed
from gridkit.cli.commands.icivis.common import icivis_parser, remote_brokers
from gridkit.render.account import account_lines

_STEPS = ("name lookup", "connection", "key", "grant")


def main(argv: list[str]) -> int:
    parser = icivis_parser("debug", "Test each step of reaching the broker, and say which fails.")
    parser.add_argument("nick", metavar="NICK", nargs="?")
    options = parser.parse_args(argv)
    brokers = remote_brokers(options, options.nick)
    status = EXIT_OK
    for address in brokers.addresses:
        print(f"broker {address}")
        answers: list[Identity] = []
        failure = None
        try:
            answers.extend(brokers.remote(address).ask(Identity, "debug"))
        except GridError as error:
            failure, status = error, max(status, error.exit_status)
        failed = failure and ("grant" if answers else _step_of(failure))
        for step in _STEPS:
            print(f"  {step + ':':<13}{f'FAILED: {failure}' if step == failed else 'ok'}")
            if step == failed:
                break
        for line in account_lines(() if failure else answers):
            print(f"  {line}")
    return status


def _step_of(failure: GridError) -> str:
    said = getattr(failure, "said", "")
    if "Could not resolve hostname" in said:
        return "name lookup"
    refused = (
        isinstance(failure, NotAllowed) or "Permission denied" in said or "authentication" in said
    )
    return "key" if refused else "connection"

"""icivis_profile."""

from __future__ import annotations

from gridkit.base.answers import Profile
from gridkit.cli.commands.icivis.common import icivis_parser, remote_brokers
from gridkit.cli.job_commands import Answers, add_json
from gridkit.render.account import account_lines


def main(argv: list[str]) -> int:
    parser = icivis_parser("profile", "Show your profile, or set its name, email or institution.")
    add_json(parser)
    parser.add_argument("words", metavar="[NICK] FIELD=VALUE", nargs="*")
    options = parser.parse_args(argv)
    words = options.words
    brokers = remote_brokers(options, words.pop(0) if words and "=" not in words[0] else None)
    records = (
        record
        for each in brokers.addresses
        for record in brokers.remote(each).ask(Profile, "profile", *words)
    )
    return Answers(records).show(account_lines, as_json=options.json)

"""gk-admin: set up and look after a site."""

from __future__ import annotations

import importlib

from gridkit.base.command import command
from gridkit.cli.arguments import Parser
from gridkit.cli.commands.admin import audit

# Each subject, the module that has its `main(subject, argv)`, and what it is for.
SUBJECTS = {
    "subproject": ("subprojects", "subprojects, with their MIN and MAX and hooks"),
    "app": ("subprojects", "the programs that a subproject's workunits run"),
    "script": ("subprojects", "the programs that make a subproject's workunits"),
    "scientist": ("scientists", "scientists, with their weights and caps"),
    "grant": ("scientists", "authorise a scientist for a subproject"),
    "revoke": ("scientists", "take that back"),
    "authorized-keys": ("access", "print or install the lines that let scientists in"),
    "ce": ("ces", "compute elements"),
    "check": ("maintenance", "compare spool, store and folders, and repair what is safe"),
    "backup": ("maintenance", "copy the site while it runs"),
    "reopen": ("access", "let scientists into a restored backup"),
    "purge": ("maintenance", "erase old jobs"),
}
_NEED_A_SITE = ("backup", "reopen", "purge")


def main(argv: list[str]) -> int:
    if not argv or argv[0] not in SUBJECTS:
        parser = Parser("gk-admin", "Set up and look after a site. Each subject takes --help.")
        subjects = parser.add_subparsers(metavar="SUBJECT", required=True, prog="gk-admin")
        for name, (_, purpose) in SUBJECTS.items():
            subjects.add_parser(name, help=purpose)
        parser.parse_args(argv)
    module = importlib.import_module(f"{__name__}.{SUBJECTS[argv[0]][0]}")
    return command.run(
        lambda: audit.recorded(argv, lambda: int(module.main(argv[0], argv[1:]))),
        creates_site=argv[0] not in _NEED_A_SITE and audit.is_change(argv),
        frees_space=argv[0] == "purge",
    )

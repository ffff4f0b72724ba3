"""gk-admin check, backup and purge."""

from __future__ import annotations

from gridkit.base.errors import EXIT_NO, EXIT_OK, printable
from gridkit.base.units import parse_duration
from gridkit.cli.arguments import Parser
from gridkit.flow.admin import backup
from gridkit.flow.site import Site


def main(subject: str, argv: list[str]) -> int:
    parser = Parser(f"gk-admin {subject}")
    return {"check": _check, "backup": _backup, "purge": _purge}[subject](parser, argv)


def _check(parser: Parser, argv: list[str]) -> int:
    parser.parse_args(argv)
    from gridkit.cli.commands.admin.scientists import check_authorized_keys
    from gridkit.flow.admin.health import check_set_up

    site, status = Site(), EXIT_OK
    for check in (backup.check, check_set_up, check_authorized_keys):
        for kind, finding in check(site):
            print(f"{kind}: {printable(finding)}")
            status = EXIT_NO if kind == backup.FAULT else status
    return status


def _backup(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("folder", metavar="DIR", help="a new folder; it can serve as GRIDKIT_HOME")
    folder = parser.parse_args(argv).folder
    backup.backup(Site(), folder)
    return EXIT_OK


def _purge(parser: Parser, argv: list[str]) -> int:
    parser.add_argument(
        "--older-than", metavar="TIME", type=_age, required=True, help="since the job ended, as 30d"
    )
    parser.add_argument("--dry-run", action="store_true", help="only print the ids")
    options = parser.parse_args(argv)
    for job_id in backup.purge(Site(), options.older_than, dry_run=options.dry_run):
        print(job_id)
    return EXIT_OK


def _age(text: str) -> int:
    if text.isdigit() and int(text):
        raise ValueError(f"give a unit, as in {text}d")  # a bare number is ambiguous
    return parse_duration(text)

"""gk-admin check, backup and purge."""

from __future__ import annotations

from gridkit.base.errors import EXIT_NO, EXIT_OK, BadInput, printable
from gridkit.base.units import parse_duration
from gridkit.cli.arguments import Parser
from gridkit.cli.commands.admin import audit
from gridkit.cli.entry import say
from gridkit.flow.site import Site


def main(subject: str, argv: list[str]) -> int:
    parser = Parser(f"gk-admin {subject}")
    return {"check": _check, "backup": _backup, "purge": _purge}[subject](parser, argv)


def _check(parser: Parser, argv: list[str]) -> int:
    parser.parse_args(argv)
    from gridkit.cli.commands.admin.access import check_access
    from gridkit.flow.admin.check import FAULT, REPAIRED, WARNING, check
    from gridkit.flow.admin.health import check_set_up

    site, status = Site(), EXIT_OK
    if not site.store.exists:
        print(f"{WARNING}: there is no site in {printable(site.layout.home)}")
        return status
    for each in (check, check_set_up, check_access):
        for kind, finding in each(site):
            print(f"{kind}: {printable(finding)}")
            status = EXIT_NO if kind == FAULT else status
            if kind == REPAIRED:
                audit.effects.append(f"{kind}: {finding}")
    return status


def _backup(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("folder", metavar="DIR", help="a new folder; it can serve as GRIDKIT_HOME")
    folder = parser.parse_args(argv).folder
    from gridkit.flow.admin.backup import backup

    site = Site()
    if not site.store.exists:
        raise BadInput(f"there is no site in {printable(site.layout.home)}")
    backup(site, folder)
    return EXIT_OK


def _purge(parser: Parser, argv: list[str]) -> int:
    parser.add_argument(
        "--older-than", metavar="TIME", type=_age, required=True, help="since the job ended, as 30d"
    )
    parser.add_argument("--dry-run", action="store_true", help="only print the ids")
    parser.add_argument(
        "--unfetched", action="store_true", help="erase results that nobody has fetched too"
    )
    options = parser.parse_args(argv)
    from gridkit.flow.admin.purge import purge

    spared = 0
    old = purge(Site(), options.older_than, dry_run=options.dry_run, unfetched=options.unfetched)
    for job, is_erased in old:
        if not is_erased:
            spared += 1
            say(f"spared {job.id} of {job.owner}: no fetch of its results is on record")
            continue
        if not options.dry_run:
            audit.effects.append(f"erased {job.id}")
        print(job.id)
    if spared:
        say(f"--unfetched erases {'that job' if spared == 1 else f'these {spared:,} jobs'} too")
    return EXIT_OK


def _age(text: str) -> int:
    if text.isdigit() and int(text):
        raise ValueError(f"give a unit, as in {text}d")  # a bare number is ambiguous
    return parse_duration(text)

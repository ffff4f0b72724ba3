"""icivis_send_job."""

from __future__ import annotations

from gridkit.base.errors import EXIT_OK
from gridkit.base.units import parse_priority
from gridkit.cli.commands.icivis.common import icivis_parser, remote_brokers
from gridkit.cli.submitting import Submitter, print_id


def main(argv: list[str]) -> int:
    parser = icivis_parser("send_job", "Send a job, and print its id.")
    parser.add_argument("--check", action="store_true", help="check the job, and do not send it")
    parser.add_argument("nick", metavar="NICK")
    parser.add_argument(
        "priority", metavar="PRIORITY", type=parse_priority, help="higher goes first"
    )
    parser.add_argument("jdl", metavar="JDL_FILE", help="a job file or JDL")
    parser.add_argument("files", metavar="FILE", nargs="*")
    options = parser.parse_args(argv)
    submitter = Submitter(
        remote_brokers(options, options.nick),
        options.jdl,
        options.files,
        {},
        priority=options.priority,
    )
    if options.check:
        submitter.check()
    else:
        submitter.submit(print_id)
    return EXIT_OK

"""gk-submit: put a job in the spool."""

from __future__ import annotations

from gridkit.base.errors import EXIT_OK
from gridkit.base.units import parse_priority
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import Brokers
from gridkit.cli.one_line.options import USAGE, parse_job_arguments
from gridkit.cli.submitting import Submitter, add_job_arguments, jdl_of, print_id


def main(argv: list[str]) -> int:
    parser = Parser(
        "gk-submit", "Submit a job, and print its id once it is safely on disk.", usage=USAGE
    )
    parser.add_argument("--priority", metavar="N", type=parse_priority, help="higher goes first")
    parser.add_argument("--owner", metavar="NICK", help="submit on behalf of this scientist")
    parser.add_argument("--token", help="any text; submitting with it again gives the same job")
    parser.add_argument("--check", action="store_true", help="check the job, and do not submit it")
    parser.add_argument(
        "--stream", action="store_true", help="JDL has many jobs: ads in [ ], or JSON lines"
    )
    add_job_arguments(parser)
    options = parse_job_arguments(parser, argv)
    if options.stream and options.command:
        parser.error("--stream takes a file of jobs, or - for standard input")
    if options.print_jdl:
        print(jdl_of(options), end="")
        return EXIT_OK
    brokers, chosen = (
        Brokers(options.broker),
        {"priority": options.priority, "owner": options.owner},
    )
    if options.stream:
        from gridkit.cli.stream.submitter import StreamSubmitter

        return StreamSubmitter(brokers, options, **chosen).run()
    submitter = Submitter.from_options(brokers, options, **chosen)
    if options.check:
        submitter.check()
    else:
        submitter.submit(print_id, options.token)
    return EXIT_OK

"""What the commands that submit a job share."""

from __future__ import annotations

from gridkit.cli.command import Parser, say
from gridkit.flow import submit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from gridkit.flow.site import Site
    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.door import Submission


def add_job_arguments(parser: Parser) -> None:
    parser.add_argument("--subproject", metavar="NAME", help="if the job file names none")
    parser.add_argument("--name", help="the job's name; by default, its file's")
    parser.add_argument("--vo", help="the virtual organisation, in place of the job's own")
    parser.add_argument("jdl", metavar="JDL", help="a JDL or job file; - reads it from stdin")
    parser.add_argument("files", nargs="*", metavar="FILE", help="inputs to send with it")


def checked_job(site: Site, options: Namespace, **chosen: object) -> Submission:
    def amend(attributes: Attributes) -> None:
        if options.vo:
            attributes.ad["VirtualOrganisation"] = options.vo

    job = submit.new_local_job(subproject=options.subproject, name=options.name, **chosen)
    submission = submit.check_local(site, job, options.jdl, options.files, amend)
    for warning in submission.warnings:
        say(f"warning: {warning}")
    return submission

"""What the commands that submit a job share, whether its broker is local or remote."""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from functools import cached_property

from gridkit.base.command import command
from gridkit.base.errors import BadInput, NotAllowed, SourceError, printable
from gridkit.base.text import display_name, read_text
from gridkit.classad import MAX_AD_SIZE
from gridkit.cli.arguments import Parser
from gridkit.cli.brokers import add_broker_option
from gridkit.cli.entry import say
from gridkit.cli.one_line.options import add_command_options
from gridkit.jobs.reading.input_files import InputFiles
from gridkit.jobs.reading.jobfile import read_job
from gridkit.jobs.reading.working_directory import NOT_REMOTE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterator, Sequence

    from gridkit.base.answers import Receipt
    from gridkit.cli.brokers import Brokers
    from gridkit.client.upload import Upload
    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.reading.reader import Submission

_LENIENT = "AllowMissingOutputs"


def add_job_arguments(parser: Parser) -> None:
    parser.add_argument("--subproject", metavar="NAME", help="if the job file names none")
    parser.add_argument("--name", help="the job's name; by default, its file's")
    parser.add_argument("--vo", help="the virtual organisation, in place of the job's own")
    parser.add_argument("-r", "--resource", metavar="CEID", help="send it to this CE, unmatched")
    parser.add_argument(
        "--env",
        metavar="NAME",
        action="append",
        type=_variable_name,
        help="pass on this variable of yours; may be repeated",
    )
    parser.add_argument(
        "--after", metavar="ID", action="append", help="start when that job has ended well"
    )
    add_broker_option(parser)
    add_command_options(parser)
    parser.add_argument(
        "jdl", metavar="JDL", nargs="?", help="a JDL or job file; - reads it from stdin"
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="inputs to send with it")


def _variable_name(text: str) -> str:
    from gridkit.jobs.template import is_variable_name

    if not is_variable_name(text):
        raise ValueError("give only a variable's name, as in SEED=1 gk-run --env SEED")
    return text


class Submitter:
    """Checks or submits one job file. Making one turns `brokers` to those of the job's VO.

    `attributes` replace the job's own, and `chosen` go in its record. None means not given.
    `text` is the JDL of a job with no file of its own.
    """

    place = ""  # of a job among many, to begin its warnings with

    def __init__(
        self,
        brokers: Brokers,
        path: str,
        files: Sequence[str],
        attributes: dict[str, object],
        text: str = "",
        **chosen: object,
    ) -> None:
        self._brokers = brokers
        self._name = display_name(path)
        self._text = text or read_text(path, MAX_AD_SIZE)
        self._sandbox = InputFiles(["", os.path.dirname(path)], files)
        self._attributes = {name: value for name, value in attributes.items() if value is not None}
        self._chosen = chosen
        self._is_one_line = False
        self._passed_on: Sequence[str] = ()
        if brokers.configuration:
            vo = str(self._attributes.get("VirtualOrganisation", ""))
            brokers.choose_vo(vo, read_job(self._text, self._name).ad)

    @classmethod
    def from_options(
        cls, brokers: Brokers, options: Namespace, text: str = "", /, **chosen: object
    ) -> Submitter:
        attributes = {"VirtualOrganisation": options.vo, "SubmitTo": options.resource}
        chosen.update(subproject=options.subproject, name=options.name)
        text = jdl_of(options) if options.command else text
        submitter = cls(
            brokers, options.jdl or "command", options.files, attributes, text, **chosen
        )
        submitter._is_one_line = bool(options.command)
        submitter._passed_on = options.env or ()
        if options.after:
            submitter._come_after(options.after)
        return submitter

    def _come_after(self, ids: Sequence[str]) -> None:
        """The job goes to the broker that has those."""
        from gridkit.jobs.naming import ErasedByItsRun
        from gridkit.jobs.results.run_notes import was_erased

        brokers, awaited = self._brokers, []
        for word in ids:
            with suppress(ErasedByItsRun):  # so it has ended well
                if not was_erased(job_id := brokers.id_of(word)):
                    awaited.append(job_id)
        if not awaited:
            return
        (address, bare), *others = brokers.grouped(awaited).items()
        if others or address not in brokers.addresses:
            raise BadInput("--after takes jobs of the one broker that this job is sent to")
        brokers.addresses, self._chosen["after"] = [address], bare

    def submit(self, announce: Callable[[str], None], token: str | None = None) -> None:
        """Submit the job, and give `announce` its id once it is safely on the broker's disk."""
        if not self._brokers.is_local:
            self._to_remote("submit", announce, token)
            return
        site = self._brokers.site()  # first, since it says so if there is no server here
        from gridkit.flow.intake.submit import accept

        submission = self.checked_here(token)
        accept(site, submission)
        announce(submission.job.id)

    def checked_here(self, token: str | None) -> Submission:
        """Check a job for the local site."""
        site = self._brokers.site()
        from gridkit.flow.site import local_user
        from gridkit.jobs.job import job_id_for
        from gridkit.state.tables.nicks import token_owner

        if token:
            owner = token_owner(site.store, str(self._chosen.get("owner") or local_user()))
            self._chosen["id"] = job_id_for(owner, token)
        return self._checked(())

    def check(self) -> None:
        if self._brokers.is_local:
            command.creates_site = False
            self._checked(())
        else:
            self._to_remote("check", lambda _: None, None)

    def checked_locally(self) -> Submission:
        """Check a job that this process will dispatch, and record the GPUs that it may use."""
        from gridkit.bundle.records import GPU_VARIABLES

        # The local CE's runners may come from another dispatcher, with other variables.
        return self._checked(GPU_VARIABLES)

    def _checked(self, also_recorded: Sequence[str]) -> Submission:
        site = self._brokers.site()
        from gridkit.flow.intake import submit

        job = submit.new_local_job(also_recorded, is_one_line=self._is_one_line, **self._chosen)
        with self._plain_errors():
            submission = submit.check(site, job, self._text, self._name, self._sandbox, self._amend)
        self._warn(submission.warnings)
        return submission

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            say(f"warning: {self.place}{printable(warning)}")

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """Point at no line of a JDL that its user has not seen."""
        try:
            yield
        except SourceError as error:
            if not self._is_one_line:
                raise
            raise BadInput(error.cause) from None

    def _amend(self, attributes: Attributes) -> None:
        self._brokers.amend(attributes)
        for name, value in self._attributes.items():
            attributes.ad[name] = value
        if self._passed_on:
            names = [*attributes.texts("GetEnv"), *self._passed_on]
            attributes.ad["GetEnv"] = list(dict.fromkeys(names))

    @cached_property
    def upload(self) -> Upload:
        """The job, checked and ready to be sent to a remote broker."""
        from gridkit.client.upload import Upload
        from gridkit.jobs.job import new_job

        if self._chosen.get("owner"):
            raise BadInput("a remote broker takes the owner from your key")
        job = new_job(**self._chosen, passed_on=os.environ)
        is_whole = True

        def amend(attributes: Attributes) -> None:
            nonlocal is_whole
            if "WorkingDirectory" in attributes:
                raise NotAllowed(NOT_REMOTE)
            self._amend(attributes)
            has_outputs = "OutputSandbox" in attributes or "Nodes" in attributes
            if is_whole and has_outputs and not job.requires_outputs:
                attributes.ad[_LENIENT] = True
            is_whole = False

        with self._plain_errors():
            return Upload(job, self._text, self._name, self._sandbox, amend)

    def _to_remote(self, verb: str, announce: Callable[[str], None], token: str | None) -> None:
        from gridkit.client import failover
        from gridkit.render.progress import TransferLine

        brokers, upload = self._brokers, self.upload
        job = upload.job
        options = {"priority": job.priority, "subproject": job.subproject or None, "name": job.name}
        options["after"] = ",".join(job.after) or None

        def answered(answer: Receipt) -> None:
            line.end()
            # A broker that does not know the attribute allows missing outputs anyway.
            self._warn(
                [each for each in answer["warnings"] if not each.startswith(f"{_LENIENT} is no ")]
            )
            if answer["id"]:
                announce(answer["id"])

        with TransferLine("sent", upload.size) as line:
            brokers.on_bytes = line.count
            if verb == "submit" and not token:
                failover.submit(upload, brokers.addresses, brokers.remote, options, answered, say)
            else:
                remotes = list(map(brokers.remote, brokers.addresses))
                options["token"] = token
                answered(failover.send_in_order(upload, remotes, verb, options, say))


def jdl_of(options: Namespace) -> str:
    """The JDL of a job with no file."""
    from gridkit.cli.one_line.jdl import write_jdl

    return write_jdl(options)


def print_id(job_id: str) -> None:
    print(job_id, flush=True)

"""Submitting a stream's jobs, and printing a line for each, in order."""

from __future__ import annotations

import time

from gridkit.base.errors import EXIT_OK, GridError, SourceError, TryLater
from gridkit.base.text import display_name
from gridkit.cli.entry import as_failure, say
from gridkit.cli.stream.reading import read_jobs
from gridkit.cli.submitting import Submitter, print_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from gridkit.cli.brokers import Brokers
    from gridkit.cli.stream.reading import StreamedJob
    from gridkit.jobs.reading.reader import Submission

REFUSED = "-"  # in place of an id

# Of the jobs that share one sync. Each holds a few descriptors until then.
_MOST_JOBS = 100
_MOST_BYTES = 16 << 20
_MOST_SECONDS = 0.2


class StreamSubmitter:
    """A job that is refused stops no other. A fault that may pass stops the stream."""

    def __init__(self, brokers: Brokers, options: Namespace, **chosen: object) -> None:
        self._brokers = brokers
        self._options = options
        self._chosen = chosen
        self._name = display_name(options.jdl)
        self._batch: list[tuple[StreamedJob, Submission]] = []
        self._bytes = 0
        self._due = 0.0
        self._answered = 0
        self._status = EXIT_OK

    def run(self) -> int:
        """Returns the exit status."""
        path = self._options.jdl
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            try:
                try:
                    for job in read_jobs(file.fileno(), self._name):
                        if job:
                            self._take(job)
                        if not job or self._is_full():
                            self._flush()
                except (GridError, OSError):
                    self._flush()
                    raise
                self._flush()
            except (GridError, OSError):
                say(f"stopped at job {self._answered + 1:,}; those before it have their lines")
                raise
        return self._status

    def _take(self, job: StreamedJob) -> None:
        options = self._options
        token = options.token and f"{options.token}/{job.number}"
        try:
            submitter = Submitter.from_options(
                self._brokers, options, job.jdl(self._name), **self._chosen
            )
            submitter.place = f"{self._name}:{job.line}: job {job.number}: "
            try:
                if options.check:
                    submitter.check()
                    self._answered += 1
                    return
                if self._brokers.is_local:
                    self._add(job, submitter.checked_here(token))
                    return
                _ = submitter.upload
            except OSError as error:  # with one of its files
                raise as_failure(error) from None
            self._flush()
            submitter.submit(self._answer, token)
        except TryLater:
            raise
        except GridError as error:
            self._flush()
            self._refuse(job, error)

    def _add(self, job: StreamedJob, submission: Submission) -> None:
        if not self._batch:
            self._bytes, self._due = 0, time.monotonic() + _MOST_SECONDS
        self._batch.append((job, submission))
        self._bytes += submission.job.bytes

    def _is_full(self) -> bool:
        is_large = len(self._batch) >= _MOST_JOBS or self._bytes > _MOST_BYTES
        return is_large or time.monotonic() > self._due

    def _flush(self) -> None:
        if not self._batch:
            return
        from gridkit.flow.intake.submit import accept_all

        batch, self._batch = self._batch, []
        faults = accept_all(self._brokers.site(), [submission for _, submission in batch])
        for (job, submission), fault in zip(batch, faults):
            if fault is None:
                self._answer(submission.job.id)
            elif isinstance(fault, (OSError, TryLater)):
                raise fault
            else:
                self._refuse(job, fault)

    def _answer(self, line: str) -> None:
        if not self._options.check:
            print_id(line)
        self._answered += 1

    def _refuse(self, job: StreamedJob, error: GridError) -> None:
        line, cause = job.line, str(error).removeprefix(f"{self._name}: ")
        if isinstance(error, SourceError) and error.filename == self._name:
            line, cause = line + (error.line - 1) * job.data.startswith(b"["), error.cause
        say(f"{self._name}:{line}: job {job.number} is refused: {cause}")
        self._status = self._status or error.exit_status
        self._answer(REFUSED)

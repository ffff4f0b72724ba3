"""edg-job-submit."""

from __future__ import annotations

import os
import re
import time

from gridkit.base.errors import EXIT_OK, BadInput
from gridkit.base.units import parse_duration
from gridkit.cli.commands.edg.common import (
    ID_FILE_HEADING,
    choose,
    configured_brokers,
    edg_parser,
    note_brokers,
)
from gridkit.cli.submitting import Submitter
from gridkit.client.address import edg_id
from gridkit.render.edg import banner


def main(argv: list[str]) -> int:
    parser = edg_parser("submit", "Submit a job.")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-r", "--resource", metavar="CEID", help="send it to this CE, unmatched")
    where.add_argument("-i", "--input", metavar="FILE", help="choose that CE from this file")
    parser.add_argument("-o", "--output", metavar="FILE", help="add the job's id to this file")
    parser.add_argument("--valid", metavar="HH:MM", type=_expiry, help="expire it after this long")
    parser.add_argument("--nomsg", action="store_true", help="print only the id")
    parser.add_argument("jdl", metavar="JDL")
    options = parser.parse_args(argv)
    brokers = configured_brokers(options)
    if options.input:
        chosen = choose(_ces_in(options.input), options)
        options.resource = chosen[0]
    attributes = {"SubmitTo": options.resource, "ExpiryTime": options.valid}
    submitter = Submitter(brokers, options.jdl, [], attributes, requires_outputs=False)
    note_brokers(options, brokers)
    # Opened first, so that no job is submitted whose id cannot be kept.
    with open(options.output or os.devnull, "a+b", buffering=0) as id_file:
        _check_id_file(id_file.fileno(), options.output)

        def announce(job_id: str) -> None:
            url = edg_id(job_id)
            lines = [
                " The job has been submitted. Its identifier, for edg-job-status, is:",
                "",
                f" - {url}",
                "",
            ]
            try:
                _add_id(id_file.fileno(), url)
            finally:  # neither place may lose the id because the other failed
                shown = [url] if options.nomsg else banner("JOB SUBMIT OUTCOME", lines)
                print(*shown, sep="\n", flush=True)

        submitter.submit(announce)
    return EXIT_OK


def _check_id_file(descriptor: int, path: str) -> None:
    """Refuse to append ids to a file that starts with neither the heading nor an id."""
    if os.fstat(descriptor).st_size:
        start = os.pread(descriptor, 200, 0).decode("utf-8-sig", "replace").lstrip()
        if not re.match(rf"{ID_FILE_HEADING}|https://|\d{{8}}-\w{{13}}|$", start):
            raise BadInput(f"{path} is not an id file, so -o will not add to it")


def _add_id(descriptor: int, url: str) -> None:
    size = os.fstat(descriptor).st_size
    ends_a_line = not size or os.pread(descriptor, 1, size - 1) == b"\n"
    before = f"{ID_FILE_HEADING}\n" if not size else "" if ends_a_line else "\n"
    os.write(descriptor, f"{before}{url}\n".encode())


def _ces_in(path: str) -> list[str]:
    """The CE ids in a file: a plain list, or the output of edg-job-list-match."""
    from gridkit.base.text import read_text
    from gridkit.cli.job_commands import ids_in_file

    listing = read_text(path, 64 << 20).partition("*CEId*")[2].splitlines()[1:]
    words = [line.split()[0] for line in listing if line.strip(" *")] or ids_in_file(path)
    if not words or words[0].startswith("*"):
        raise BadInput(f"{path}: there is no CE in this file")
    return words


def _expiry(text: str) -> int:
    if text.strip().isdigit():
        raise ValueError(f"{text!r} is not hh:mm, and has no unit")
    seconds = parse_duration(f"{text}:00" if text.count(":") == 1 else text)  # gLite's hh:mm
    if seconds < 60:
        raise ValueError("must be at least 0:01")
    return int(time.time()) + seconds

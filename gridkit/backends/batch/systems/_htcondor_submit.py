"""HTCondor's submit files, written so that nobody's text becomes a line or a macro."""

from __future__ import annotations

import binascii
import os
import re

from gridkit.backends.batch import scheduler
from gridkit.backends.batch.scheduler import JobRefused
from gridkit.base.errors import printable
from gridkit.bundle.travel import NEWS, OUTWARD, RETURNED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from gridkit.backends.batch.scheduler import JobRequest, Run

# gridkit does the retrying. The schedd itself clears away what has ended, even if gridkit is away.
_ONE_START = "NumJobStarts == 0"
_HAS_ENDED = (
    "member(JobStatus, {1, 5}) && NumJobStarts > 0"
    " || JobStatus == 5 && !member(HoldReasonCode, {1, 16})"
)
# These would take a bundle where gridkit cannot follow it.
_RESERVED = (
    "allowedexecuteduration|args|arguments|batchname|checkpoint.*|cmd|err|error|executable|getenv"
    "|gk.*|gridkit.*|hold|include|initialdir|iwd|jobbatchname|jobstatus|leaveinqueue|materialize.*"
    "|maxidle|maxmaterialize|maxretries|numjobstarts|onexit.*|out|output|outputdestination"
    "|periodicre.*|preserverelativepaths|process|procid|queue|request(cpus|gpus|memory)|retry.*"
    "|shouldtransferfiles|stderr|stdout|successexitcode|transfer.*|whentotransferoutput"
)
STREAMING = ("stream_output = true", "stream_error = true")


def carries_files(options: Mapping[str, Any]) -> bool:
    return bool(options.get("transfer", True))


def submit_line(text: str) -> str:
    found = re.fullmatch(r"\s*((?:\+|(?i:my\.))?([A-Za-z]\w*))\s*=\s*(.*?)\s*", text, re.ASCII)
    if not found:
        raise ValueError("write one line of a submit file, such as request_disk=4G")
    if re.fullmatch(_RESERVED, found[2].lower().replace("_", "")):
        raise ValueError(f"gridkit decides on {found[1]}")
    literal(found[3])
    return f"{found[1]}={found[3]}"


def literal(text: str) -> str:
    """A value for a submit file, in which nothing is expanded. `$$` would be, at each match."""
    if not text.isprintable() or "$$" in text or text.endswith("\\"):
        raise ValueError(f"a submit file cannot hold {printable(text)!r}")
    return text.replace("$", "$(DOLLAR)")


def _label(text: str) -> str:
    return '"{}"'.format(re.sub(r"[^\w.@+-]", "_", text))


def common_lines(request: JobRequest, run: Run) -> list[str]:
    """What a rehearsal and a real job have in common. A later line overrules an earlier."""
    carries = carries_files(request.options)
    if "$$" in request.options["shared"]:
        raise JobRefused(scheduler.INVALID, "HTCondor cannot use a folder with $$ in its path")
    lines = ["executable = /bin/sh", "transfer_executable = false", "notification = never"]
    lines += [f"should_transfer_files = {'YES' if carries else 'NO'}"]
    lines += STREAMING if carries else []
    requirements = [_ONE_START]
    if carries and request.options.get("in_place"):  # it needs this host's folders
        domain = run("condor_config_val", "FILESYSTEM_DOMAIN").strip()
        requirements.append(f"TARGET.FileSystemDomain == {_label(domain)}")
    for name, _, value in (line.partition("=") for line in request.options.get("submit", ())):
        if re.fullmatch(r"(?i)(\+|my\.)?requirements", name):
            requirements.append(f"({literal(value)})")
        else:
            lines.append(f"{name} = {literal(value)}")
    figures = {
        "request_cpus": request.cpus,
        "request_memory": request.megabytes,
        "request_gpus": request.gpus,
        "allowed_execute_duration": request.seconds,
    }
    return [
        *lines,
        *(f"{name} = {int(figure)}" for name, figure in figures.items() if figure),
        f"requirements = {' && '.join(requirements)}",
        f"periodic_remove = {_HAS_ENDED}",
        f"+GridkitScientist = {_label(request.scientist)}",
        f"+GridkitSubproject = {_label(request.subproject)}",
    ]


def job_lines(request: JobRequest, run: Run) -> list[str]:
    count, script = len(request.indexes) or 1, request.script
    try:
        log, (bundles, first) = literal(request.log), os.path.split(request.bundles[0])
        lines = [*common_lines(request, run), f"error = {log}$(Process)"]
        if carries_files(request.options):
            script = f"mkdir {RETURNED}\n{script}"  # or a runner's failure would be a hold
            lines += [f"gk_bundle = {int(first)} + $(Process)", f"output = {NEWS}"]
            lines += [f"initialdir = {literal(bundles)}/$INT(gk_bundle)"]
            lines += [
                f"transfer_input_files = {OUTWARD}",
                f"transfer_output_files = {RETURNED}",
            ]
        else:
            lines += ["initialdir = /", f"output = {log}$(Process)"]
    except ValueError as error:
        raise JobRefused(scheduler.INVALID, str(error)) from None
    # Arguments can hold no line end, and this way the script needs no file.
    encoded = binascii.b2a_base64(os.fsencode(script), newline=False).decode()
    lines += [f'arguments = "-c \'eval ""`echo $0 | base64 -d`""\' {encoded} $(Process)"']
    lines += [f"+JobBatchName = {_label(request.name)}", f"+GridkitElements = {count}"]
    return [*lines, f"queue {count}"]

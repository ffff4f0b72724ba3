"""The request and the job script for an array of bundles."""

from __future__ import annotations

import os
import shlex

from gridkit.backends.batch import settings
from gridkit.backends.batch.scheduler import JobRequest
from gridkit.backends.batch.sizing import MEGABYTES
from gridkit.bundle.travel import OUTWARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.batch.agent.worker import Followed
    from gridkit.backends.batch.agent_folder import BatchSubmission
    from gridkit.backends.batch.scheduler import Scheduler

NO_PYTHON = "is Python 3.9 or newer here"  # in the log of a job that found none

# Whatever varies is a quoted argument, so no text of anybody's is ever shell syntax.
_SCRIPT = """
start=${start:-$(date +%s)}
export GRIDKIT_JOB_CORES="${cores:-$7}"
bundle=$2/$(($1 + ${index:-0})) runner=$3 wall=$4 memory=$5 delay=$6
shift 7
waited=0
until [ -f "$runner/__main__.py" ] || [ $((waited += 1)) -gt "$delay" ]; do sleep 1; done
for python do
    if "$python" -ISc 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
        exec "$python" -Xutf8 -IS "$runner" "$bundle" "$start" "$wall" "$memory" "$delay"
    fi
done
echo "gridkit: none of $* is Python 3.9 or newer here; see gk-admin ce set --python" >&2
exit 127
"""


def bare_request(asked: BatchSubmission) -> JobRequest:
    """What is asked for, as a scheduler rehearses it."""
    return JobRequest(
        ce=asked.ce,
        options=asked.options,
        cpus=asked.cpus,
        megabytes=asked.megabytes,
        memory_is_guess=MEGABYTES in asked.least and "memory" not in asked.options,
        gpus=asked.gpus,
        seconds=asked.seconds,
        scientist=asked.scientist,
        subproject=asked.subproject,
    )


def request_for(array: list[Followed], system: Scheduler, prefix: str) -> JobRequest:
    asked, shared = array[0].submission, array[0].shared
    lowest = system.FIRST_INDEX if len(array) > 1 else 0
    first = str(int(array[0].number) - lowest)
    runner = f"{shared.runners}/{os.path.basename(asked.runner)}"
    runner = OUTWARD if system.carries_files(asked.options) else runner
    figures = map(str, (asked.seconds, asked.megabytes, asked.options["shared_delay"], asked.cpus))
    words = shlex.join([first, shared.bundles, runner, *figures, *settings.pythons(asked.options)])
    body = f"index= start= cores=\n{system.SCRIPT_VARIABLES}\nset -- {words}{_SCRIPT}"
    preamble = asked.options.get("preamble", "") if system.COMMANDS else ""  # else it is inherited
    return JobRequest(
        **vars(bare_request(asked)),
        name=f"{prefix}{first}",
        indexes=range(lowest, lowest + len(array)) if len(array) > 1 else range(0),
        log=f"{shared.logs}/{first}+",
        bundles=[each.shared_path for each in array],
        script=f"#!/bin/sh\n{settings.after_preamble(preamble, body)}",
    )

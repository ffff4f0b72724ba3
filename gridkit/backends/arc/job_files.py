"""A bundle as an ARC job: its description in xRSL, and its files on their way there and back."""

from __future__ import annotations

import os
import re

from gridkit.backends.arc.connection import Refused, TooLong
from gridkit.backends.arc.settings import OWNER, PROXY, TOKEN, WITH_CREDENTIAL
from gridkit.base.files import list_folder, remove_tree, sync, sync_all, write_atomically
from gridkit.bundle import travel
from gridkit.bundle.shared import SharedFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.backends.arc.rest import Rest
    from gridkit.backends.batch.scheduler import JobRequest

CREDENTIAL = "credential"
LOG = "log"

_SCRIPT = "job"
_MOST_LOG_BYTES = 8 << 20
_SLACK = 256 << 20  # beside the results: their index, the reports and the news
_NO_CAP = 1 << 62
_PARCEL = re.compile(r"[0-9a-z]{1,40}(\.[0-9]{1,9})?")


def prepare(bundle: str, request: JobRequest) -> None:
    """Write the job's script. Without a delegation, what ARC puts in these variables is no use."""
    lines = [f"unset {PROXY} X509_USER_CERT X509_USER_KEY {TOKEN}"]
    if request.options.get(WITH_CREDENTIAL):
        variables = request.options["variables"]
        lines += [f"chmod 600 {CREDENTIAL}"]
        lines += [f'export {TOKEN if TOKEN in variables else PROXY}="$PWD/{CREDENTIAL}"']
        lines += [f"export GRIDKIT_OWN_CREDENTIAL={int(OWNER in variables)}"]
    write_atomically(f"{bundle}/{_SCRIPT}", "\n".join([*lines, request.script]).encode())


def description(bundle: str, name: str, index: int, request: JobRequest) -> str:
    """In the server's own dialect, where times are seconds and an input's source is its size."""
    inputs = [(each, os.path.getsize(f"{bundle}/{each}")) for each in _inputs(bundle)]
    given = [(CREDENTIAL, "")] * bool(request.options.get(WITH_CREDENTIAL))
    cores = request.cpus if request.cpus > 1 else 0
    relations = [
        ("executable", "/bin/sh"),
        ("arguments", [_SCRIPT, str(index)]),
        ("jobname", name),
        ("queue", request.options["queue"]),
        ("stdout", travel.NEWS),
        ("stderr", LOG),
        ("inputfiles", [*inputs, *given]),
        ("outputfiles", [(each, "") for each in (f"{travel.RETURNED}/", travel.NEWS, LOG)]),
        ("walltime", request.seconds),
        ("cputime", request.seconds * cores),
        ("memory", -(-request.megabytes // request.cpus)),  # for each core
        ("count", cores),
        ("countpernode", cores),
        *(("runtimeenvironment", each) for each in request.options.get("runtime", ())),
    ]
    return "&" + "".join(f"({key}={_value(value)})" for key, value in relations if value)


def _value(value: object) -> str:
    if isinstance(value, (list, tuple)):
        text = " ".join(map(_value, value))
        return text if isinstance(value, list) else f"({text})"
    return '"' + str(value).replace('"', '""') + '"'


def _inputs(bundle: str) -> list[str]:
    """The script is last, so the job cannot start before the rest is there."""
    names = sorted(list_folder(f"{bundle}/{travel.OUTWARD}"))
    return [*(f"{travel.OUTWARD}/{name}" for name in names), _SCRIPT]


def send(rest: Rest, job: str, bundle: str) -> None:
    for name in _inputs(bundle):
        with open(f"{bundle}/{name}", "rb") as file:
            rest.put(job, name, file)


def fetch_news(rest: Rest, job: str, bundle: str) -> bool:
    """Add what the job has printed since the last call. Returns whether it has printed at all."""
    with open(f"{bundle}/{travel.NEWS}", "ab") as file:
        rest.get(job, travel.NEWS, file.write, _allowance(bundle) - file.tell(), file.tell())
        return file.tell() > 0


def fetch_results(rest: Rest, job: str, bundle: str) -> bool:
    """Make RETURNED appear whole and synced. Returns whether the job has left any."""
    if os.path.isdir(target := f"{bundle}/{travel.RETURNED}"):
        return True
    names = sorted(set(filter(_PARCEL.fullmatch, rest.files(job, travel.RETURNED))))
    if not names:
        return False
    remove_tree(draft := f"{bundle}/returning")
    os.mkdir(draft)
    left = _allowance(bundle)
    try:
        for name in names:
            with open(f"{draft}/{name}", "xb") as file:
                if not rest.get(job, f"{travel.RETURNED}/{name}", file.write, left):
                    raise Refused(404, "the CE lists a result that it does not give")
                left -= file.tell()
        sync_all([draft, *(f"{draft}/{name}" for name in names)])
        os.rename(draft, target)
    finally:
        remove_tree(draft)
    sync(bundle)
    return True


def fetch_log(rest: Rest, job: str, bundle: str) -> None:
    with open(f"{bundle}/{LOG}", "wb") as file:
        try:
            rest.get(job, LOG, file.write, _MOST_LOG_BYTES)
        except TooLong:
            file.write(b"its log is too long to fetch")


def _allowance(bundle: str) -> int:
    manifest = SharedFolder(bundle).manifest()
    return manifest.disk_cap * (len(manifest.tasks) + 2) + _SLACK if manifest.disk_cap else _NO_CAP

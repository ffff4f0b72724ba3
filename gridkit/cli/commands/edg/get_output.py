"""edg-job-get-output."""

from __future__ import annotations

import filecmp
import getpass
import os

from gridkit.base.errors import EXIT_NO, EXIT_TRY_LATER, BadInput, printable
from gridkit.base.files import remove_file
from gridkit.bundle.records import STREAMS
from gridkit.cli.commands.edg.common import (
    add_job_ids,
    edg_parser,
    job_ids,
    open_brokers,
    write_answer,
)
from gridkit.cli.commands.jobs.output import fetch
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers, statuses
from gridkit.client.address import edg_id, split_id
from gridkit.jobs.delivery import sync_with_parents, unassimilated
from gridkit.render.edg import banner, node_name, state_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.base.answers import FetchedJob, JobStatus
    from gridkit.cli.brokers import Brokers
    from gridkit.jobs.delivery import Result

_NODE_MAP = "ids_nodes.map"


def main(argv: list[str]) -> int:
    parser = edg_parser("get-output", "Fetch the output of jobs that have ended.")
    parser.add_argument("--dir", help="by default OutputStorage, or else the current folder")
    parser.add_argument("--force", action="store_true", help="replace what is in the way")
    add_job_ids(parser)
    options = parser.parse_args(argv)
    brokers = open_brokers(options)
    configured = brokers.configuration.text("OutputStorage") if brokers.configuration else ""
    base = options.dir or os.path.expanduser(os.path.expandvars(configured)) or "."
    if not options.dir and "$" in base:
        raise BadInput(f"OutputStorage is {printable(base)}, whose variable is not set; give --dir")
    answers = Answers(statuses(brokers, job_ids(options)))
    records = list(answers)
    ended, lacking = {}, 0
    for record in records:
        url = edg_id(record["id"])
        if not record["ended"]:
            say(f"{url} is {state_of(record)}: its output is not ready")
            lacking = EXIT_TRY_LATER
        elif unassimilated(record):
            say(f"{url} waits for the assimilator: its output is not ready")
            lacking = EXIT_TRY_LATER
        elif record["state"] == "cancelled" and not record["started"]:
            say(f"{url} was cancelled before it ran: it has no output")
            lacking = lacking or EXIT_NO
        else:
            ended[record["id"]] = record
            if record["state"] != "done":
                say(f"warning: {url} is {state_of({**record, 'cleared': None})}")
            for group in record["warnings"]:
                note = ": ".join(filter(None, (group["cause"], group["detail"])))
                say(f"warning: {url}: {printable(note)}")
    status = _fetch(brokers, ended, base, force=options.force) if ended else 0
    return answers.exit_status or status or lacking


def _fetch(brokers: Brokers, jobs: dict[str, JobStatus], base: str, *, force: bool) -> int:
    folders = {
        job_id: os.path.abspath(f"{base}/{getpass.getuser()}_{split_id(job_id)[1]}")
        for job_id in jobs
    }
    compound = [job_id for job_id, record in jobs.items() if record["total"] > 1]
    names: dict[str, dict[int, str]] = {job_id: {} for job_id in compound}
    taken = set()
    for node in Answers(brokers.about(compound, lambda to, ids: to.workunits(ids))):
        name = printable(node_name(node)).replace("/", "_")[:100]
        while (node["id"], name) in taken or name in (".", "..", _NODE_MAP):
            name = f"{name}_{node['index']}"
        taken.add((node["id"], name))
        names[node["id"]][node["index"]] = name
    delivered = []

    def place(record: FetchedJob, result: Result) -> str:
        folder = folders[record["id"]]
        folder += f"/{names[record['id']][result.index]}" if record["id"] in names else ""
        delivered.append((folder, record["named_streams"]))
        return folder

    answers = Answers(fetch(brokers, list(jobs), base, place, force=force))
    fetched = [record["id"] for record in answers]
    changed = [folder for folder, named in delivered if _drop_repeated_streams(folder, named)]
    lines = []
    for job_id in fetched:
        os.makedirs(folders[job_id], exist_ok=True)
        os.chmod(folders[job_id], 0o700)  # OutputStorage is usually under /tmp
        changed.append(folders[job_id])
        if job_id in names:
            with open(f"{folders[job_id]}/{_NODE_MAP}", "w", encoding="utf-8") as file:
                file.writelines(f"{index}\t{name}\n" for index, name in names[job_id].items())
            changed.append(file.name)
        lines += [
            " The output sandbox of the job",
            f" - {edg_id(job_id)}",
            " is in the directory:",
            f" {folders[job_id]}",
            "",
        ]
    sync_with_parents(changed)
    if not answers.exit_status:
        write_answer(banner("JOB GET OUTPUT OUTCOME", ["", *lines]), None)
        # Cleared would hide that a job was aborted or cancelled.
        done = [each for each in fetched if state_of(jobs[each]).startswith("Done")]
        list(Answers(brokers.about(done, lambda to, ids: to.act("clear", ids))))
    return answers.exit_status


def _drop_repeated_streams(folder: str, named: list[str]) -> bool:
    """Remove each stream that the output sandbox repeats, as upstream has none. True if any was."""
    others = [
        entry.path for entry in os.scandir(folder) if entry.name not in STREAMS and entry.is_file()
    ]
    dropped = False
    for stream in (f"{folder}/{name}" for name in STREAMS if name not in named):
        if any(filecmp.cmp(stream, other, shallow=False) for other in others):
            remove_file(stream)
            dropped = True
    return dropped

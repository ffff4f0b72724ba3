"""The folder that takes a run's results."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput
from gridkit.base.files import list_folder, remove_tree
from gridkit.cli.commands.jobs.output import fetch
from gridkit.cli.entry import say
from gridkit.cli.job_commands import Answers
from gridkit.client.address import split_id
from gridkit.jobs.delivery import earlier_results, sync_with_parents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridkit.cli.brokers import Brokers


def default_folder(job_id: str) -> str:
    return f"output-{split_id(job_id)[1]}"


def check_folder(folder: str, total: int, *, force: bool) -> None:
    """Refuse an output folder that cannot take the results, before any work is done."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(f"{nearest} is not a folder that you can write to")
    earlier = set(earlier_results(folder))
    if earlier and not force:
        raise BadInput(
            f"{folder} holds earlier results; choose another, or replace them with --force"
        )
    for name in list_folder(folder):
        if name.isdecimal() and int(name) < total and f"{folder}/{name}" not in earlier:
            raise BadInput(f"{folder}/{name} is in the way of workunit {name}'s output")


def deliver(brokers: Brokers, job_id: str, folder: str, *, force: bool) -> tuple[bool, int]:
    """Fetch the results. Returns whether the job was there to fetch, and the exit status.

    Earlier results are kept until these are on disk.
    """
    os.makedirs(folder, exist_ok=True)
    earlier = earlier_results(folder) if force else []
    aside = f"{folder}/.replaced-by-{split_id(job_id)[1]}"
    answers = Answers(fetch(brokers, [job_id], folder, lambda _, at: f"{folder}/{at}", force=False))
    try:
        if earlier:
            os.mkdir(aside)
        for path in earlier:
            if not os.access(path, os.W_OK):
                os.chmod(path, 0o700)  # or it cannot move to another folder
            os.rename(path, f"{aside}/{os.path.basename(path)}")
        fetched = list(answers)
        if not answers.exit_status:
            remove_tree(aside)
    finally:
        if os.path.isdir(aside):
            say(f"the earlier results are kept in {aside}")
    sync_with_parents([folder])
    return bool(fetched), answers.exit_status

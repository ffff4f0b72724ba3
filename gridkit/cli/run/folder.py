"""The folder that takes a run's results."""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import count

from gridkit.base.errors import BadInput, printable
from gridkit.base.files import list_folder, remove_file, sync, sync_all
from gridkit.bundle.records import STREAMS
from gridkit.cli.commands.jobs.output import fetch
from gridkit.cli.job_commands import Answers
from gridkit.cli.resume.record import NAME, read_entries, read_header, record_in
from gridkit.cli.run.index import add_indexes, names_in_index, refuse_other_index
from gridkit.client.address import split_id
from gridkit.jobs.delivery import sync_with_parents
from gridkit.jobs.results.names import INDEX_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Sequence

    from gridkit.base.answers import FetchedJob
    from gridkit.cli.brokers import Brokers
    from gridkit.jobs.delivery import Result


def default_folder(job_id: str) -> str:
    return f"output-{split_id(job_id)[1]}"


def aside_of(folder: str, job_id: str) -> str:
    return f"{folder}/.replaced-by-{split_id(job_id)[1]}"


def check_folder(folder: str, *, force: bool) -> None:
    """Refuse an output folder that cannot take the results, before any work is done."""
    nearest = os.path.abspath(folder)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(f"{nearest} is not a folder that you can write to")
    refuse_other_index(folder)
    if not force and earlier_results(folder):
        raise BadInput(
            f"{folder} holds earlier results; choose another, go on from them with --resume, or "
            "replace them with --force"
        )


def refuse_in_the_way(folder: str, wanted: Iterable[str], earlier: Collection[str]) -> None:
    if others := set(list_folder(folder)).difference(earlier):
        for name in filter(others.__contains__, wanted):
            raise BadInput(printable(f"{folder}/{name} is in the way of workunit {name}'s output"))


def earlier_results(folder: str, recorded: Collection[str] | None = None) -> list[str]:
    """The names of the workunit folders that some delivery has left in a folder.

    `recorded` has those that a run's record lists, which need no look.
    """
    names, known = list_folder(folder), set(recorded or ())
    others = [name for name in names if name not in known and not name.startswith(".")]
    listed: set[str] = set()
    if any(not name.isdecimal() and name != INDEX_FILE for name in others):
        listed = names_in_index(folder) | _names_before_the_index(folder)
    return [name for name in names if name in known] + [
        name
        for name in others
        if (name.isdecimal() or name in listed)
        and (
            _has_streams(f"{folder}/{name}")
            or (name in listed and _has_streams(f"{folder}/{name}/0"))
        )
    ]


def _names_before_the_index(folder: str) -> set[str]:
    """The names that a run may have delivered, if it has not lived to write their index."""
    path = record_in(folder)
    with suppress(BadInput):  # only a resume needs a sound record
        if (header := read_header(path)) and not header.is_settled:
            return {entry[NAME] for entry in read_entries(path, header)}
    return set()


def _has_streams(path: str) -> bool:
    return all(os.path.isfile(f"{path}/{each}") for each in STREAMS)


def rearrange(folder: str, job_id: str, moves: Sequence[Sequence[str]]) -> None:
    """Set folders aside, and bring back those that have a new name. This can be repeated."""
    aside = aside_of(folder, job_id)
    if not moves:
        return
    if not os.path.isdir(aside):  # which appears only when all have left their old names
        os.makedirs(draft := f"{aside}.part", exist_ok=True)
        # The index would pair its rows with other results. It stays with those that it explains.
        if all(new for _, new in moves):
            remove_file(f"{folder}/{INDEX_FILE}")
        for name in (INDEX_FILE, *(name for name, _ in moves)):
            if os.path.lexists(path := f"{folder}/{name}"):
                if not os.access(path, os.W_OK):
                    os.chmod(path, 0o700)  # or it cannot move to another folder
                os.rename(path, f"{draft}/{name}")
        sync_all([draft, folder])
        os.rename(draft, aside)
        sync(folder)
    for name, new in moves:
        if new and os.path.lexists(f"{aside}/{name}"):
            os.rename(f"{aside}/{name}", f"{folder}/{new}")
    sync_all([aside, folder])


def deliver(
    brokers: Brokers,
    job_id: str,
    folder: str,
    *,
    only_new: bool = False,
    without: Collection[int] = (),
    names: list[str] | None = None,
) -> tuple[bool, int]:
    """Fetch the results. Returns whether the job was there to fetch, and the exit status.

    Their folders' names are added to `names`, in order.
    """

    def place(_: FetchedJob, result: Result) -> str:
        if names is not None:
            names.append(result.name)
        return "" if result.index in without else f"{folder}/{result.name}"

    os.makedirs(folder, exist_ok=True)
    start = next(index for index in count() if index not in without)
    answers = Answers(
        fetch(brokers, [job_id], folder, place, force=False, only_new=only_new, start=start)
    )
    fetched = list(answers)
    sync_with_parents([folder])
    return bool(fetched), answers.exit_status


def deliver_with_index(
    brokers: Brokers, job_id: str, folder: str, names: list[str] | None = None
) -> tuple[bool, int]:
    was_there, status = deliver(brokers, job_id, folder, names=names)
    if was_there:
        add_indexes(brokers, {job_id: folder})
    return was_there, status

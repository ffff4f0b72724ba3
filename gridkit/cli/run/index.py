"""index.csv, which lists the workunits in a folder of results."""

from __future__ import annotations

import os
from itertools import groupby

from gridkit.base.errors import EXIT_TRY_LATER, BadInput, GridError, TryLater, is_error
from gridkit.base.files import remove_file, sync
from gridkit.client.address import split_id
from gridkit.jobs.results.names import INDEX_FILE
from gridkit.render.spreadsheet import apart_from, csv_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from gridkit.base.answers import Row, RowPage
    from gridkit.cli.brokers import Brokers

_FIRST, _LAST = ("index", "name"), ("state", "exit", "seconds", "cpu_seconds", "peak_memory")


def row_pages(brokers: Brokers, *job_ids: str) -> Iterator[RowPage]:
    for page in brokers.about(job_ids, lambda to, ids: to.rows(ids)):
        if is_error(page):
            raise (TryLater if page["exit"] == EXIT_TRY_LATER else GridError)(page["error"])
        yield page


def refuse_other_index(folder: str) -> None:
    """A file of that name that is the user's own must not be replaced."""
    if os.path.lexists(path := f"{folder}/{INDEX_FILE}"):
        with open(path, "rb") as file:
            header = file.readline(1 << 20).rstrip().decode(errors="replace")
        if not (header.startswith(",".join(_FIRST)) and header.endswith(",".join(_LAST))):
            raise BadInput(f"{path} is in the way of the results' index; move it away")


def names_in_index(folder: str) -> set[str]:
    """The names of the folders that an index may list."""
    import csv

    try:
        with open(f"{folder}/{INDEX_FILE}", encoding="utf-8", errors="replace", newline="") as file:
            cells = [row[1] for row in csv.reader(file) if row[1:] and row[0].isdecimal()]
    except (FileNotFoundError, csv.Error):
        return set()
    return {name.partition("/")[0] for cell in cells for name in (cell, cell.removeprefix("'"))}


def add_indexes(brokers: Brokers, folders: Mapping[str, str]) -> None:
    """Write the index of each job's folder, with one request to each broker."""
    by_bare_id = {split_id(job_id)[1]: folder for job_id, folder in folders.items()}
    pages = row_pages(brokers, *folders)
    for bare, own in groupby(pages, lambda page: split_id(page["id"])[1]):
        if bare not in by_bare_id:
            raise GridError(f"the broker has sent the rows of another job, {bare}")
        for _ in write_index(by_bare_id[bare], own):
            pass


def write_index(folder: str, pages: Iterable[RowPage]) -> Iterator[Row]:
    """Yields each row as it is written. The file is in place once the last has been passed."""
    draft = f"{folder}/.{INDEX_FILE}.{os.urandom(4).hex()}"
    try:
        with open(draft, "x", encoding="utf-8", errors="surrogateescape", newline="") as file:
            for number, page in enumerate(pages):
                columns = apart_from((*_FIRST, *_LAST), page["columns"], "table_")
                if not number:
                    file.write(csv_line([*_FIRST, *columns, *_LAST]))
                file.writelines(_line(row, len(columns)) for row in page["rows"])
                yield from page["rows"]
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, f"{folder}/{INDEX_FILE}")
        sync(folder)
    finally:
        remove_file(draft)


def _line(row: Row, columns: int) -> str:
    texts = csv_line([row["name"], *row["values"][:columns], row["state"]])[:-1]
    numbers = row.get("exit"), row.get("seconds"), row.get("cpu_seconds"), row.get("peak_memory")
    cost = ",".join(["" if each is None else str(round(each, 4)) for each in numbers])
    return f"{row['index']},{texts},{cost}\n"

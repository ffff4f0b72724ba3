"""A scientist's own SQL.

It runs on a copy of their rows, with the store closed. A view over the real tables would not do:
SQLite may test a WHERE clause on rows that the view then hides, and an error would give them away.
"""

from __future__ import annotations

import math
import sqlite3
import threading
import time
from urllib.parse import quote

from gridkit.base.errors import BadInput, NotAllowed
from gridkit.state.tables.workunits import STATE_NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BYTES = 256 << 20

_OWN = """j.owner = :nick AND j.stop IS NOT 'erased'
    AND j.subproject IN (SELECT subproject FROM site.grants WHERE nick = :nick)"""
_STATES = " ".join(f"WHEN {at} THEN '{name}'" for at, name in enumerate(STATE_NAMES))
_TABLES = {
    "jobs": """j.id, j.name, j.subproject, j.owner, j.priority, j.state, j.reason, j.total, j.done,
        j.failed, j.cancelled, j.waves, j.submitted, j.started, j.ended, j.bytes""",
    "workunits": f"j.id AS job, t.idx, t.line, CASE t.state {_STATES} END AS state,"
    " t.wave, t.attempts",
    "attempts": """j.id AS job, t.idx, t.number, t.wave, t.ce, t.started, t.seconds, t.verdict,
        t.status, t.cause, t.detail""",
    "events": "j.id AS job, t.at, t.event, t.detail",
}
# Python names these only from 3.11 on.
_SQLITE_FUNCTION = 31
_SQLITE_RECURSIVE = 33
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, _SQLITE_FUNCTION, _SQLITE_RECURSIVE)
_FORBIDDEN_FUNCTIONS = ("load_extension", "fts3_tokenizer")


def run_query(
    path: str, nick: str, sql: str, seconds: float, most_rows: int
) -> tuple[list[str], list[list[Any]]]:
    """Run a scientist's query. Returns the names of the columns, and the rows."""
    outcome: list[Any] = []

    def work() -> None:
        try:
            outcome.append(_run(path, nick, sql, time.monotonic() + seconds, most_rows))
        except Exception as error:  # for the asking thread to deal with
            outcome.append(error)

    # One call of a function such as LIKE cannot be interrupted, so it runs in a thread of its own.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(seconds)
    result = outcome[0] if outcome else sqlite3.OperationalError("interrupted")
    if not isinstance(result, Exception):
        return result  # type: ignore[no-any-return]
    if str(result) == "interrupted":
        raise BadInput(f"the query took longer than the limit of {seconds:g} s")
    if isinstance(result, MemoryError):
        raise BadInput("the query needs too much memory")
    if "authoriz" in str(result) or "may not be modified" in str(result):
        raise NotAllowed("only a SELECT is allowed")
    if isinstance(result, (sqlite3.Error, sqlite3.Warning, ValueError)):
        raise BadInput(f"{result}; the tables are {', '.join(_TABLES)}")
    raise result


def _run(
    path: str, nick: str, sql: str, deadline: float, most_rows: int
) -> tuple[list[str], list[list[Any]]]:
    db = sqlite3.connect("", uri=True, isolation_level=None)
    db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    db.execute(f"PRAGMA hard_heap_limit = {MAX_BYTES}")
    db.execute("ATTACH ? AS site", [f"file:{quote(path, errors='surrogateescape')}?mode=ro"])
    for table, columns in _TABLES.items():
        joined = "" if table == "jobs" else f"CROSS JOIN site.{table} t ON t.job = j.key"
        wanted = table in sql.lower()
        copy = f"SELECT {columns} FROM site.jobs j {joined} WHERE {wanted:d} AND {_OWN}"
        db.execute(f"CREATE TABLE main.{table} AS {copy}", {"nick": nick})
    db.execute("DETACH site")
    db.set_authorizer(_authorise)
    cursor = db.execute(sql)
    if cursor.description is None:
        raise NotAllowed("only a SELECT is allowed")
    rows: list[list[Any]] = []
    size = 0
    for row in cursor:
        rows.append(list(map(_plain, row)))
        size += sum(len(cell) if isinstance(cell, str) else 8 for cell in rows[-1])
        if len(rows) > most_rows:
            raise BadInput(f"the answer has more than the limit of {most_rows:,} rows; add a LIMIT")
        if size > MAX_BYTES // 8:
            raise MemoryError
    return [column[0] for column in cursor.description], rows


def _plain(cell: object) -> object:
    """A value that JSON can hold, which bytes and infinity are not."""
    if isinstance(cell, bytes):
        return cell.hex()
    return str(cell) if isinstance(cell, float) and math.isinf(cell) else cell


def _authorise(action: int, _: str | None, function: str | None, *__: str | None) -> int:
    allowed = action in _READING and function not in _FORBIDDEN_FUNCTIONS
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

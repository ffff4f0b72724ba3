"""The record of the bundles that are out. One is recorded before it is launched."""

from __future__ import annotations

import json
import time

from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from gridkit.bundle.folder import BundleFolder
    from gridkit.state.store import Store

_MOST_A_SECOND = 1000


class BundleRow(Record):
    number: int
    job: int
    ce: int
    cpus: int  # of one workunit
    lanes: int  # workunits that may run at once
    created: float
    size: int
    attempted: int  # outcomes collected
    unreported: int
    unverified: int  # of those, the ones that have ended and wait for the verifier
    outdated: int  # whether its job has asked for something else since it was packed
    has_followers: int
    shared: int | None  # if jobs share its folder and runner, the number of the first one's row
    place: int  # among those
    # From its job.
    owner: str
    subproject: str
    stop: str | None
    mean_seconds: float
    ce_name: str

    folder: BundleFolder

    @property
    def unfinished(self) -> int:
        """The workunits that its CE has yet to get through."""
        return self.unreported - self.unverified

    def uncollected(self) -> int:
        """The workunits that have started and whose outcome the store does not have yet."""
        return max(0, min(self.folder.started() - self.attempted, self.unreported))


def skip_to_now(store: Store) -> None:
    """Number on from the clock. A store that was restored has forgotten the latest numbers."""
    sql = "SELECT max(seq) FROM sqlite_sequence WHERE name = 'bundles'"
    latest = max(store.value(sql) or 0, int(time.time() * _MOST_A_SECOND))
    store.execute("DELETE FROM sqlite_sequence WHERE name = 'bundles'")
    store.execute("INSERT INTO sqlite_sequence VALUES ('bundles', ?)", latest)


def add(store: Store, job: int, ce: int, cpus: int, indexes: list[int], lanes: int = 1) -> int:
    return store.insert(
        "bundles",
        job=job,
        ce=ce,
        cpus=cpus,
        lanes=lanes,
        created=time.time(),
        size=len(indexes),
        unreported=len(indexes),
        pending=json.dumps(indexes),
    )


def set_followers(store: Store, number: int, indexes: list[int]) -> None:
    store.update("bundles", "number", number, followers=json.dumps(indexes))


def share(store: Store, number: int, first: int, place: int) -> None:
    store.update("bundles", "number", number, shared=first, place=place)


def one_of_each(out: Iterable[BundleRow]) -> Iterable[BundleRow]:
    """Those that are unfinished, with one row for all that share a runner."""
    return {each.folder.path: each for each in out if each.unfinished}.values()


def followers(store: Store, bundle: BundleRow) -> list[int]:
    """The indexes of the nodes or waves that its runner may go on to, from the first."""
    text = store.value("SELECT followers FROM bundles WHERE number = ?", bundle.number)
    indexes: list[int] = json.loads(text or "[]")
    return indexes


def renumber(store: Store, numbers: dict[int, int]) -> None:
    """Exchange the numbers of bundles that have not been launched."""
    sql = "UPDATE bundles SET number = ? WHERE number = ?"
    store.execute_many(sql, ((-new, old) for old, new in numbers.items()))
    store.execute("UPDATE bundles SET number = -number WHERE number < 0")


def out(store: Store, job: int | None = None) -> list[BundleRow]:
    sql = """SELECT number, job, ce, cpus, lanes, created, size, attempted, unreported,
                    unverified, outdated, owner, subproject, stop, mean_seconds,
                    shared, place,
                    followers != '' AS has_followers, ces.name AS ce_name
             FROM bundles CROSS JOIN jobs ON jobs.key = job CROSS JOIN ces ON ces.key = ce
             WHERE ?1 IS NULL OR job = ?1"""
    rows = store.all(BundleRow, sql, job)
    if not rows:
        return rows
    from gridkit.bundle.folder import BundleFolder, MemberFolder

    for row in rows:
        path = store.layout.bundle(row.shared or row.number)
        row.folder = MemberFolder(path, row.place) if row.shared else BundleFolder(path)
    return rows


def pending(store: Store, bundle: BundleRow) -> list[int]:
    """The indexes that the runner has not reported on, in the order in which it runs them."""
    text = store.value("SELECT pending FROM bundles WHERE number = ?", bundle.number)
    indexes: list[int] = json.loads(text or "[]")
    return indexes


def running(store: Store, bundle: BundleRow) -> list[int]:
    """The indexes that have started, and whose outcomes the store does not have yet."""
    named, indexes = bundle.folder.running(), pending(store, bundle)
    return indexes[: bundle.uncollected()] if named is None else sorted({*named} & {*indexes})


def advance(store: Store, bundle: BundleRow, attempted: int, still_pending: list[int]) -> None:
    bundle.attempted += attempted
    bundle.unreported = len(still_pending)
    store.update(
        "bundles",
        "number",
        bundle.number,
        attempted=bundle.attempted,
        unreported=bundle.unreported,
        pending=json.dumps(still_pending),
    )


def set_unverified(store: Store, bundle: BundleRow, count: int) -> None:
    if count != bundle.unverified:
        bundle.unverified = count
        store.update("bundles", "number", bundle.number, unverified=count)


def outdate(store: Store, job: int) -> None:
    """Have the next collection take back what has not started in a job's bundles."""
    store.execute("UPDATE bundles SET outdated = 1 WHERE job = ?", job)


def delete(store: Store, closed: list[BundleRow]) -> None:
    store.execute_many("DELETE FROM bundles WHERE number = ?", ((b.number,) for b in closed))


def busy_ces(store: Store) -> set[int]:
    """The keys of the CEs that have a bundle out."""
    return set(store.column("SELECT DISTINCT ce FROM bundles"))

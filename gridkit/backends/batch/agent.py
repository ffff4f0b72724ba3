"""The process that talks to Slurm, so that no dispatcher ever waits for it.

There is one at a time for a cluster, and it lives while there are tickets. A job's name holds the
number of its first bundle, and an element's index the distance from there. So squeue alone tells
which bundles Slurm has, whoever died between sbatch and writing that down.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time

from gridkit.backends.batch.ledger import FORGOTTEN, REFUSED, AgentFolder, Entry, Ticket, numbers_in
from gridkit.backends.batch.systems.slurm import ENDINGS, PENDING, Cluster, Listed, Partition
from gridkit.base.errors import printable
from gridkit.base.files import remove_file, write_atomically
from gridkit.base.unix.locks import Lock
from gridkit.base.unix.wakeup import ring
from gridkit.bundle.shared import WITHDRAWN, SharedFolder
from gridkit.node.calls import CallFailed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# Whatever varies is an argument, so no text of anybody's is ever read by a shell.
_SCRIPT = b"""#!/bin/sh
start=${SLURM_JOB_START_TIME:-$(date +%s)}
bundle=$2/$(($1 + ${SLURM_ARRAY_TASK_ID:-0})) runner=$3 wall=$4 memory=$5 delay=$6
shift 6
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
_SHARE_OF_JOB_COUNT = 0.9  # at MaxJobCount nobody can submit, and sbatch waits for minutes
_ROUNDS_A_LOOK = 15
_LARGEST_ARRAY = 5000  # its indexes must fit in one argument

_TOO_LARGE = "Invalid job array specification"
# Every refusal by policy speaks of a "job submit limit", so that counts only with no reason before.
_TOO_MANY = re.compile(
    r"SubmitJob|^sbatch: sbatch: error: Batch.*job submit limit|temporarily un", re.IGNORECASE
)
# After these the job may or may not exist.
_NO_VERDICT = re.compile(
    r"gave no answer|unable to contact|timed out|zero bytes|connect|socket|munge|authenticat"
    r"|standby|cannot be started|not installed|killed by signal|configuration (file|source)",
    re.IGNORECASE,
)
_NOT_NOW = "Required partition not available"
# Reasons for which a job waits: for what it asks, and until somebody acts.
_NEVER = re.compile(r"Partition(Config|\w+Limit)|Per(Job|Node|Limit)|Invalid|BadConstr")
_STUCK = re.compile("held|maintenance", re.IGNORECASE)


class Agent:
    """Make it with the desk's lock held."""

    def __init__(self, desk: AgentFolder, cluster: Cluster, site: str) -> None:
        self._desk = desk
        self._cluster = cluster
        self._prefix = f"gk-{site}-"
        self.ledger = desk.ledger()

    def round(self, poll_seconds: float) -> None:
        ledger = self.ledger
        try:
            if ledger.is_due(poll_seconds) or (ledger.in_doubt and not ledger.fault):
                self.look()
            if not ledger.fault:
                self._cancel()
                self._submit()
        except CallFailed as error:
            ledger.fault, ledger.looked = str(error), time.time()
            self._desk.save(ledger)

    def look(self) -> None:
        ledger, tickets = self.ledger, self._desk.tickets()
        partitions, listed = self._cluster.partitions(), self._cluster.jobs()
        ledger.own, ledger.stuck, ledger.jobs = {}, {}, 0
        ours: dict[str, tuple[Listed, int]] = {}
        for job in listed:
            self._count(job, partitions)
            first = job.name.removeprefix(self._prefix)
            if job.is_mine and first != job.name and first.isdecimal():
                for at in (at for span in job.elements for at in span):
                    # Of two jobs for one bundle, one may have ended on finding it claimed.
                    if str(int(first) + at) not in ours or job.state not in ENDINGS:
                        ours[str(int(first) + at)] = job, at
        for number in ours.keys() & tickets.keys():
            job, at = ours[number]
            self._enter(number, tickets[number], job.array, at)
        for number, fields in list(ledger.entries.items()):
            entry = Entry(**fields)
            if not entry.ended:
                self._update(entry, ours[number][0] if number in ours else None)
            ledger.entries[number] = vars(entry)
            if entry.ended and not os.path.exists(entry.bundle):
                remove_file(entry.log)
                del ledger.entries[number]
        ledger.partitions = {name: vars(partition) for name, partition in partitions.items()}
        ledger.looked, ledger.fault, ledger.in_doubt, ledger.full = time.time(), "", False, ()
        self._desk.lift_bars()
        self._save()

    def _count(self, job: Listed, partitions: dict[str, Partition]) -> None:
        count = sum(map(len, job.elements))
        self.ledger.jobs += count
        for partition in filter(None, map(partitions.get, job.partitions)):
            if job.state == PENDING:
                partition.waiting += count
                partition.waited += count * job.waited
            elif job.state not in ENDINGS:
                partition.running += count

    def _update(self, entry: Entry, job: Listed | None) -> None:
        entry.state = job.state if job else FORGOTTEN
        if not job or job.state in ENDINGS:
            entry.ended = time.time()
            entry.detail = f"Slurm job {entry.id}"
            if job:
                entry.detail += f" on {job.node or 'no node'}: {job.state}"
                entry.detail += "" if job.reason == "None" else f" ({job.reason})"
            return
        own = self.ledger.own.setdefault(entry.ce, [0, 0, 0])
        own[job.state == PENDING] += 1
        if job.state != PENDING:
            own[2] += job.cores
        elif _NEVER.search(job.reason):
            self._give_back(entry, job.reason)
        elif _STUCK.search(job.reason):
            self.ledger.stuck[entry.ce] = job.reason

    def _give_back(self, entry: Entry, reason: str) -> None:
        bundle = SharedFolder(entry.bundle)
        if bundle.claimant() != WITHDRAWN:
            self._desk.bar(entry.work, f"Slurm will not start its batch jobs: {printable(reason)}")
            bundle.recall()  # so that it costs no retry
            bundle.withdraw()
        self._desk.ask_to_cancel(os.path.basename(entry.bundle))

    def _enter(self, number: str, ticket: Ticket, array: str, at: int) -> None:
        entry = Entry(ce=ticket.ce, bundle=ticket.bundle, state=PENDING, work=ticket.work)
        if array:
            entry.id = f"{array}_{at}" if ticket.array_size else array
            entry.log = f"{ticket.logs}/{int(number) - at}+{at}"
        self.ledger.entries[number] = vars(entry)

    def _save(self) -> None:
        self._desk.save(self.ledger)
        for number in numbers_in(self._desk.to_submit) & self.ledger.entries.keys():
            remove_file(f"{self._desk.to_submit}/{number}")

    def _cancel(self) -> None:
        numbers, entries = numbers_in(self._desk.to_cancel), self.ledger.entries
        wanted = [Entry(**entries[number]) for number in sorted(numbers & entries.keys())]
        try:
            self._cluster.cancel([entry.id for entry in wanted if entry.id and not entry.ended])
        except CallFailed as error:
            if _NO_VERDICT.search(str(error)):  # otherwise one had ended already
                raise
        for number in numbers:
            remove_file(f"{self._desk.to_cancel}/{number}")

    def _submit(self) -> None:
        alike: dict[str, list[tuple[int, Ticket]]] = {}
        tickets = self._desk.tickets()
        if not all(ticket.options for ticket in tickets.values()):
            self.look()
        for number, ticket in tickets.items():
            if number in self.ledger.entries or not os.path.exists(ticket.bundle):
                remove_file(f"{self._desk.to_submit}/{number}")
            elif not ticket.options:
                self._end([(int(number), ticket)], FORGOTTEN, "")
            elif SharedFolder(ticket.bundle).claimant():
                remove_file(f"{self._desk.to_submit}/{number}")
            else:
                key = json.dumps([ticket.ce, ticket.options, ticket.arguments])
                alike.setdefault(key, []).append((int(number), ticket))
        if alike:
            write_atomically(self._desk.script, _SCRIPT, durable=False)
            for group in alike.values():
                for array in _arrays(group):
                    self._submit_array(array)

    def _submit_array(self, array: list[tuple[int, Ticket]]) -> None:
        ledger, (first, ticket) = self.ledger, array[0]
        allowed = max(0, int(ticket.job_count * _SHARE_OF_JOB_COUNT) - ledger.jobs)
        if ticket.ce in ledger.full or not allowed:
            self._stop_for_now(ticket.ce)
            return
        if len(array) > allowed:
            self._submit_array(array[:allowed])
            self._stop_for_now(ticket.ce)
            return
        options = [*ticket.options, f"--job-name={self._prefix}{first}"]
        options.append(f"--output={ticket.logs}/{first}+{'%a' if ticket.array_size else 0}")
        if ticket.array_size:
            options.append(f"--array={','.join(str(number - first) for number, _ in array)}")
        ledger.in_doubt = True
        self._desk.save(ledger)
        try:
            job = self._cluster.submit(options, self._desk.script, str(first), *ticket.arguments)
        except CallFailed as error:
            if _NO_VERDICT.search(str(error)):
                raise
            ledger.in_doubt = False
            self._after_refusal(array, str(error))
            return
        for number, each in array:
            self._enter(str(number), each, job, number - first)
        ledger.in_doubt, ledger.jobs = False, ledger.jobs + len(array)
        self._save()

    def _after_refusal(self, array: list[tuple[int, Ticket]], said: str) -> None:
        """An account's limit on submitted jobs is found by halving, since only sacctmgr knows."""
        if len(array) > 1 and (_TOO_LARGE in said or _TOO_MANY.search(said)):
            self._submit_array(array[: len(array) // 2])
            self._submit_array(array[len(array) // 2 :])
        elif _NOT_NOW in said:
            for _, ticket in array:
                SharedFolder(ticket.bundle).recall()  # so that it costs no retry
            self._end(array, REFUSED, said)
        elif _TOO_MANY.search(said) and not _NEVER.search(said):
            self._stop_for_now(array[0][1].ce)
        else:
            self._end(array, REFUSED, said)

    def _stop_for_now(self, ce: str) -> None:
        """Another CE may have another QOS or account, with room left."""
        if ce not in self.ledger.full:
            self.ledger.full = [*self.ledger.full, ce]
            self._desk.save(self.ledger)

    def _end(self, array: list[tuple[int, Ticket]], state: str, detail: str) -> None:
        for number, ticket in array:
            entry = Entry(ce=ticket.ce, bundle=ticket.bundle, state=state, detail=detail)
            entry.ended = time.time()
            self.ledger.entries[str(number)] = vars(entry)
        self._save()


def _arrays(group: list[tuple[int, Ticket]]) -> Iterator[list[tuple[int, Ticket]]]:
    """MaxArraySize bounds the highest index, not the number of elements."""
    array = group[:1]
    for number, ticket in group[1:]:
        if number - array[0][0] >= min(ticket.array_size, _LARGEST_ARRAY):
            yield array
            array = []
        array.append((number, ticket))
    yield array


def main(settings: str) -> None:
    folder, bells, site, commands, variables, poll_seconds = json.loads(settings)
    os.chdir("/")
    desk, cluster = AgentFolder(folder), Cluster(commands, variables)

    # A ticket may come just as it leaves, from a dispatcher that saw the lock still held.
    while True:
        with Lock(desk.lock):
            seen, before = numbers_in(desk.to_submit), desk.version()
            is_busy = bool(seen or numbers_in(desk.to_cancel))
            agent = Agent(desk, cluster, site)
            agent.round(poll_seconds)
            if desk.version() != before:
                ring(bells)
            if is_busy:
                time.sleep(poll_seconds / _ROUNDS_A_LOOK)  # what comes meanwhile shares a call
        has_more = numbers_in(desk.to_submit) - seen or numbers_in(desk.to_cancel)
        if agent.ledger.fault or not has_more:
            return


if __name__ == "__main__":
    main(sys.argv[1])

"""gk-match: list the CEs that a job can run on, or choose one."""

from __future__ import annotations

import gc
import random
import sys

from gridkit.base.errors import EXIT_NO, EXIT_OK
from gridkit.base.text import display_name, read_text
from gridkit.broker.match import Matcher
from gridkit.broker.snapshot import load_resources
from gridkit.broker.stream import read_job_batches
from gridkit.classad import MAX_AD_SIZE, LimitExceeded, parse_ad
from gridkit.cli.command import Parser, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterable

    from gridkit.broker.resources import Resources
    from gridkit.classad import ClassAd

_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000


def main(argv: list[str]) -> int:
    args = _parse_arguments(argv)
    # Ads and terms are millions of small objects in no cycles, which the collector would only walk.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    random.seed(args.seed)  # for random() in a job
    files = {path: parse_ad(read_text(path, MAX_AD_SIZE), path) for path in args.jdl if path != "-"}
    report = _Report(Matcher(_resources(args.resources)), args)
    for path in args.jdl:
        for batch in read_job_batches() if path == "-" else [[files[path]]]:
            report.add(batch, path)
    gc.freeze()  # spares the interpreter a last collection
    return EXIT_OK if report.jobs and not report.unmatched else EXIT_NO


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = Parser("gk-match", "List the CEs that a job can run on, best first.")
    parser.add_argument("--resources", metavar="FILE", help="the CEs (default: this site's)")
    parser.add_argument("--vo", help="match as this VO, whatever the job says")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--rank", action="store_true", help="add a tab and the rank")
    form.add_argument("--best", action="store_true", help="print only the CE that is chosen")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--seed", type=int, metavar="N", help="make the random choices repeatable")
    parser.add_argument("jdl", nargs="+", metavar="JDL", help="a job; - reads a stream of jobs")
    args = parser.parse_args(argv)
    if [args.resources, *args.jdl].count("-") > 1:
        parser.error("standard input can be read only once")
    return args


def _resources(path: str | None) -> Resources:
    if path is not None:
        return load_resources(path)
    from gridkit.flow.site import site_resources

    return site_resources()


class _Report:
    def __init__(self, matcher: Matcher, args: Namespace) -> None:
        self._matcher = matcher
        self._args = args
        self._rng = random.Random(args.seed)
        self._lines: list[str] = []
        self.jobs = self.unmatched = 0

    def add(self, jobs: Iterable[ClassAd], path: str) -> None:
        """Answer for some jobs, and let the reader have the answers."""
        answer = self._choose if self._args.best else self._list
        try:
            for job in jobs:
                self.jobs += 1
                if "nodes" in job.entries:
                    _refuse_compound(job)
                try:
                    if not answer(job):
                        self._explain(job, path)
                except LimitExceeded as error:
                    raise LimitExceeded(f"{self._name(path)}: {error}") from None
        finally:
            self._flush()

    def _choose(self, job: ClassAd) -> bool:
        chosen = self._matcher.choose(job, self._rng, self._args.vo)
        if self._args.json:
            fields = _json_fields(*chosen) if chosen else '"ce": null, "rank": null'
            self._lines.append(f"{{{fields}}}\n")
        elif chosen:
            self._lines.append(f"{chosen[0]}\n")
        return chosen is not None

    def _list(self, job: ClassAd) -> bool:
        ranked = self._matcher.ranked(job, self._args.vo)
        if self._args.json:
            self._lines += [f'{{"job": {self.jobs}, {_json_fields(*pair)}}}\n' for pair in ranked]
        else:
            if self.jobs > 1:
                self._lines.append("\n")
            with_rank = self._args.rank
            self._lines += [
                f"{ce}\t{_number(rank)}\n" if with_rank else f"{ce}\n" for ce, rank in ranked
            ]
        self._flush()
        return bool(ranked)

    def _explain(self, job: ClassAd, path: str) -> None:
        self.unmatched += 1
        if not (self._args.best and self._args.json):
            self._flush()
            reason = self._matcher.why_not(job, self._args.vo) or "no CE matched"
            say(f"{self._name(path)}: {reason}")

    def _name(self, path: str) -> str:
        return f"{display_name(path)}: job {self.jobs}" if path == "-" else path

    def _flush(self) -> None:
        text, self._lines = "".join(self._lines), []
        sys.stdout.write(text)
        sys.stdout.flush()


def _refuse_compound(job: ClassAd) -> None:
    kind = job.evaluate("Type")
    if type(kind) is str and kind.lower() in ("collection", "dag"):
        raise job.error_at("Type", f"each node of a {kind} is matched by itself; name one node")


def _number(rank: float) -> str:
    return str(int(rank)) if rank.is_integer() and abs(rank) < 1e16 else repr(rank)


def _json_fields(ce: str, rank: float) -> str:
    # An id has only printable characters, so these are all the escapes that it can need.
    escaped = ce.replace("\\", "\\\\").replace('"', '\\"')
    return f'"ce": "{escaped}", "rank": {_number(rank)}'

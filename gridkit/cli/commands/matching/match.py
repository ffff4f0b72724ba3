"""gk-match: list the CEs that a job can run on, or choose one."""

from __future__ import annotations

import gc
import os
import sys
from functools import cache, cached_property, lru_cache

from gridkit.base.errors import EXIT_NO, EXIT_OK, BadInput
from gridkit.base.text import display_name, read_text
from gridkit.broker.match import Matcher
from gridkit.broker.request import refuse_unlistable
from gridkit.classad import MAX_AD_SIZE, LimitExceeded
from gridkit.cli.arguments import Parser
from gridkit.cli.entry import left_to_exit, say
from gridkit.cli.resources import open_resources, open_site
from gridkit.render.matches import note_on_unrunnable, rank_text, unrunnable_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterable
    from random import Random
    from typing import Any

    from gridkit.broker.data.catalogue import Catalogue
    from gridkit.classad import ClassAd
    from gridkit.cli.brokers import Brokers
    from gridkit.client.matching import RemoteMatcher

_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000
_VARYING = frozenset(("parameters", "parameterfile", "parametertable"))


def main(argv: list[str]) -> int:
    args = _parse_arguments(argv)
    # Ads and terms are millions of small objects in no cycles, which the collector would only walk.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if args.seed is not None:
        import random

        random.seed(args.seed)  # for random() in a job
    files = {path: _read(path) for path in args.jdl if path != "-"}
    brokers = None
    if args.resources is None:
        from gridkit.cli.brokers import Brokers

        brokers = Brokers(args.broker)
    report = _Report(args, brokers)
    for path in args.jdl:
        for batch in _from_stdin() if path == "-" else [[files[path]]]:
            report.add(batch, path)
    left_to_exit.append(report)
    if report.jobs and not report.unmatched:
        return EXIT_OK
    return (brokers and brokers.exit_status) or EXIT_NO


def _parse_arguments(argv: list[str]) -> Namespace:
    parser = Parser("gk-match", "List the CEs that a job can run on, best first.")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--broker", metavar="ADDRESS", action="append", help="ask remote brokers")
    where.add_argument("--resources", metavar="FILE", help="LDIF or ads (default: the site's CEs)")
    parser.add_argument("--catalogue", metavar="FILE", help="the replicas (default: this site's)")
    parser.add_argument("--vo", help="match as this VO, whatever the job says")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--rank", action="store_true", help="add a tab and the rank")
    form.add_argument("--best", action="store_true", help="print only the CE that is chosen")
    form.add_argument("--explain", action="store_true", help="show what each clause leaves")
    parser.add_argument("--ce", metavar="CEID", help="with --explain: why this CE is refused")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument("--seed", type=int, metavar="N", help="make the random choices repeatable")
    parser.add_argument("jdl", nargs="+", metavar="JDL", help="a job; - reads a stream of jobs")
    args = parser.parse_args(argv)
    if args.ce is not None and not args.explain:
        parser.error("--ce goes with --explain")
    if [args.resources, args.catalogue, *args.jdl].count("-") > 1:
        parser.error("standard input can be read only once")
    return args


def _read(path: str) -> ClassAd:
    from gridkit.jobs.reading.jobfile import read_job

    return read_job(read_text(path, MAX_AD_SIZE), path).ad


def _from_stdin() -> Iterable[Iterable[ClassAd]]:
    from gridkit.broker.stream import read_job_batches

    return read_job_batches()


def _first_workunit(job: ClassAd, path: str) -> ClassAd:
    from gridkit.jobs.attributes import Attributes
    from gridkit.jobs.reading.sources import first_workunit

    return first_workunit(Attributes(job), os.path.dirname(path))


def _matcher(args: Namespace, brokers: Brokers | None) -> Matcher | RemoteMatcher:
    if brokers and not brokers.is_local:
        from gridkit.client.matching import RemoteMatcher

        if args.catalogue or args.seed is not None:
            raise BadInput("a remote broker has its own catalogue, and takes no seed")
        return RemoteMatcher(
            lambda job: brokers.from_each(
                lambda at: brokers.remote(at).list_matches(job, explain=args.explain, ce=args.ce)
            )
        )
    catalogue = cache(lambda: _catalogue(args.catalogue))
    if args.resources is None:
        return _SiteMatcher(catalogue)
    return Matcher(open_resources(args.resources), catalogue)


class _SiteMatcher(Matcher):
    def __init__(self, catalogue: Callable[[], Catalogue]) -> None:
        resources, self.is_runnable = open_site()
        super().__init__(resources, catalogue)


def _catalogue(path: str | None) -> Catalogue:
    from gridkit.broker.data.catalogue import Catalogue, read_catalogue

    if path is not None:
        return read_catalogue(path)
    try:
        from gridkit.flow.ces.replicas import site_catalogue
    except ModuleNotFoundError:  # only the client's package is installed
        return Catalogue(fault="name a replica catalogue with --catalogue")
    return site_catalogue()


class _Report:
    def __init__(self, args: Namespace, brokers: Brokers | None) -> None:
        self._brokers = brokers
        # A job's VO can turn the command from the local site to remote brokers, or back.
        self._matcher_for = cache(lambda _is_local: _matcher(args, brokers))
        if not (brokers and brokers.configuration):
            self._matcher = _matcher(args, brokers)
        self._args = args
        self._lines: list[str] = []
        self.jobs = self.unmatched = 0

    @cached_property
    def _rng(self) -> Random:
        from random import Random

        return Random(self._args.seed)

    def add(self, jobs: Iterable[ClassAd], path: str) -> None:
        """Match some jobs, and print and flush the answers."""
        args, brokers = self._args, self._brokers
        answer = self._explain if args.explain else self._choose if args.best else self._list
        try:
            for job in jobs:
                self.jobs += 1
                refuse_unlistable(job)
                if brokers and brokers.configuration:
                    from gridkit.jobs.attributes import Attributes

                    brokers.choose_vo(args.vo, job)
                    brokers.amend(Attributes(job))
                    self._matcher = self._matcher_for(brokers.is_local)
                if not _VARYING.isdisjoint(job.entries):
                    job = _first_workunit(job, path)
                try:
                    self.unmatched += not answer(job, path)
                except LimitExceeded as error:
                    raise LimitExceeded(f"{self._name(path)}: {error}") from None
        finally:
            self._flush()

    def _choose(self, job: ClassAd, path: str) -> bool:
        chosen = self._matcher.choose(job, self._rng, self._args.vo)
        if self._args.json:
            self._lines.append(_json_choice(chosen))
        elif chosen:
            self._lines.append(f"{chosen[0]}\n")
        else:
            self._say_why_not(job, path)
        return chosen is not None

    def _list(self, job: ClassAd, path: str) -> bool:
        ranked = self._matcher.ranked(job, self._args.vo)
        unrunnable = self._unrunnable(job, ranked)
        if self._args.json:
            marks = dict.fromkeys(unrunnable, ', "runnable": false')
            self._lines += [
                f'{{"job": {self.jobs}, {_json_fields(ce, rank)}{marks.get(ce, "")}}}\n'
                for ce, rank in ranked
            ]
        else:
            if self.jobs > 1:
                self._lines.append("\n")
            with_rank = self._args.rank
            self._lines += [
                f"{ce}\t{rank_text(rank)}\n" if with_rank else f"{ce}\n" for ce, rank in ranked
            ]
        self._flush()
        if unrunnable and not self._args.json:
            say(f"{self._name(path)}: {note_on_unrunnable(unrunnable)}")
        if not ranked:
            self._say_why_not(job, path)
        return bool(ranked)

    def _unrunnable(self, job: ClassAd, ranked: list[tuple[str, float]]) -> list[str]:
        matcher = self._matcher
        if isinstance(matcher, _SiteMatcher):
            vo = self._args.vo or job.evaluate("VirtualOrganisation")
            return [ce for ce, _ in ranked if not matcher.is_runnable(ce, vo)]
        return (
            []
            if isinstance(matcher, Matcher)
            else unrunnable_in(matcher.answer(job, self._args.vo))
        )

    def _explain(self, job: ClassAd, path: str) -> bool:
        import json

        from gridkit.render.explanation import explanation_lines

        if isinstance(self._matcher, Matcher):
            explanation, ce = self._matcher.explain(job, self._args.vo), self._args.ce
            records: dict[str, Any] = {
                "": explanation.of_all() if ce is None else explanation.of_ce(ce)
            }
        else:
            records = self._matcher.explanations(job, self._args.vo)
        for number, (address, record) in enumerate(records.items()):
            name, where = self._name(path), {}
            if self._brokers and len(self._brokers.addresses) > 1:
                name, where = f"{name} at {address}", {"broker": address}
            if self._args.json:
                lines = [json.dumps({"job": self.jobs, **where, **record}, ensure_ascii=False)]
            else:
                lines = [""] * (self.jobs + number > 1) + list(explanation_lines(name, record))
            self._lines += [f"{line}\n" for line in lines]
        return any(record["matches"] for record in records.values())

    def _say_why_not(self, job: ClassAd, path: str) -> None:
        self._flush()
        say(f"{self._name(path)}: {self._matcher.why_not(job, self._args.vo) or 'no CE matched'}")

    def _name(self, path: str) -> str:
        return f"{display_name(path)}: job {self.jobs}" if path == "-" else path

    def _flush(self) -> None:
        text, self._lines = "".join(self._lines), []
        sys.stdout.write(text)
        sys.stdout.flush()


@lru_cache(maxsize=4096)  # the best CEs are chosen again and again
def _json_choice(chosen: tuple[str, float] | None) -> str:
    return f"{{{_json_fields(*chosen)}}}\n" if chosen else '{"ce": null, "rank": null}\n'


def _json_fields(ce: str, rank: float) -> str:
    # An id has only printable characters, so these are all the escapes that it can need.
    escaped = ce.replace("\\", "\\\\").replace('"', '\\"')
    return f'"ce": "{escaped}", "rank": {rank_text(rank)}'

"""Real answers fit their shapes, and whatever fits a shape can be printed."""

import copy
import json
import os
import random

import pytest
from released import Installation
from sites import script, write

from gridkit.base import answers
from gridkit.client.checking import WrongShape, checked
from gridkit.render import edg, jobs, stats
from gridkit.render.account import account_lines
from gridkit.render.html.report import page_lines
from gridkit.render.matches import match_lines

ROUNDS = 300
MISSING = object()
VALUES = [MISSING, None, True, 0, -1, 1.5, 10**30, float("nan"), "", "attempt", [], [1], {}]


def status_lines(job):
    return [*jobs.status_lines([job], details=True), *edg.status_block("", job, 3, with_nodes=True)]


def log_lines(event):
    return [*jobs.log_lines([event]), *edg.event_blocks([event])]


def figure_lines(figures):
    writers = [page_lines, stats.writer([], None), stats.writer(["prometheus"], None)]
    tables = stats.TABLES.keys() & figures.keys()  # a released broker lacks some
    writers += [stats.writer(form, name) for form in ([], ["csv"]) for name in tables]
    return [line for each in writers for line in each(figures)]


def explained(record):
    return [*match_lines([record], ranks=True), *edg.match_banner(record, ranks=True)]


REQUESTS = {
    "status --wire --waves --nodes": (answers.JobStatus, status_lines),
    "status --wire --workunits ID": (answers.WorkunitStatus, lambda x: jobs.workunit_lines([x])),
    "log --wire ID": (answers.Event, log_lines),
    "queue --wire": (answers.Queue, lambda x: jobs.queue_lines([x])),
    "stats --wire --json": (answers.Figures, figure_lines),
    "list-match --wire --explain": (answers.Matches, explained),
    "list-match --wire --explain --ce=CE": (answers.Matches, explained),
    "profile --wire": (answers.Profile, lambda x: account_lines([x])),
    "debug --wire": (answers.Identity, lambda x: account_lines([x])),
}


def places(value):
    """Each list or dict in a JSON value, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def damaged(record, chance):
    record = copy.deepcopy(record)
    parent, key = chance.choice(list(places(record)))
    parent[key] = chance.choice(VALUES)
    if parent[key] is MISSING:
        del parent[key]
    return record


@pytest.mark.slow
@pytest.mark.parametrize("version", ["released", "today's"])
def test_answers_fit_their_shapes_and_damaged_ones_are_refused_or_printed(
    gk, tmp_path_factory, version
):
    site = Installation(tmp_path_factory)
    if version != "released":
        site.upgrade()
    site.run("gk-admin", "scientist", "add", "ana")
    site.run("gk-admin", "grant", "ana", "default")
    site.run("gk-admin", "app", "add", "default", "odd", script("odd", 'exit "$1"'))
    waves = 'Executable = "odd"; Arguments = "_PARAM_"; Parameters = 2; Waves = 2; RetryCount = 0;'
    job = site.run("gk-submit", "--owner", "ana", write("waves.jdl", waves)).stdout.strip()
    site.run("gk-dispatch", "--drain", status=1)
    site.run("gk-submit", "--owner", "ana", "waves.jdl")
    ce = site.run("gk-match", "waves.jdl").stdout.split()[0]
    unmatched = 'Executable = "odd"; Requirements = other.GlueCEInfoTotalCPUs > 99999;'
    chance = random.Random(12)
    for request, (shape, as_lines) in REQUESTS.items():
        env = {**os.environ, "SSH_ORIGINAL_COMMAND": request.replace("ID", job).replace("CE", ce)}
        status = int("list-match" in request)
        said = site.run("gk-shell", "ana", env=env, stdin=unmatched, status=status).stdout
        records = [json.loads(line) for line in said.splitlines()[1:-1]]
        assert records, request
        for record in records:
            assert list(as_lines(checked(record, shape, "broker")))
        refused = 0
        for _ in range(ROUNDS):
            try:
                list(as_lines(checked(damaged(chance.choice(records), chance), shape, "broker")))
            except WrongShape:
                refused += 1
        assert refused, request

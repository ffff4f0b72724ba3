"""Choosing where a job's workunits come from: a range, a list, a sweep or a script."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput, did_you_mean
from gridkit.classad import ClassAd, Expr, evaluate, rewrite, unparse
from gridkit.classad.tree import Binary, List, Literal, Reference
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.job import MAX_WORKUNITS, ROWS, SCRIPT, Job, new_job
from gridkit.jobs.placeholders import PARAM, Placeholders, rename, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from gridkit.jobs.reading.input_files import InputFiles

    # Where each row stands, for messages, and its values.
    Rows = Iterable[tuple[str, list[str]]]

_SOURCES = ("Parameters", "ParameterFile", "ParameterTable", "Script")
_COLUMN = r"\{\{([^{}]+)\}\}"


def choose_source(
    job: Job, attributes: Attributes, sandbox: InputFiles, scripts: Collection[str]
) -> Rows:
    """Fill in the job's source. Returns its rows, if it has any, to be read once."""
    given = [name for name in _SOURCES if name in attributes]
    if len(given) > 1:
        raise attributes.error(given[1], f"a job has either {given[0]} or {given[1]}, not both")
    if "Workunits" in attributes and given != ["Script"]:
        raise attributes.error("Workunits", "a number of workunits goes only with a script")
    kinds = [kind.lower() for kind in attributes.texts("JobType")]
    if given == ["Parameters"]:
        return _parametric(job, attributes)
    if given == ["Script"]:
        _script(job, attributes, scripts)
    elif given:
        return _sweep(job, attributes, sandbox, given[0])
    elif "parametric" in kinds:
        raise attributes.error("JobType", "a parametric job needs Parameters")
    for name in Placeholders([PARAM]).dependents(attributes.ad):
        if PARAM in unparse(attributes.ad[name]):
            raise attributes.error(name, f"{PARAM} is used, but the job has no Parameters")
    return ()


def first_workunit(attributes: Attributes, folder: str | None) -> ClassAd:
    """The ad with its first values filled in, to stand for the job in a match.

    `folder` is that of the job's file, or None if its submitter's files are out of reach.
    """
    job, ad = new_job(), attributes.ad.copy()
    attributes = Attributes(ad, attributes.error)
    name = next((name for name in _SOURCES if name in attributes), "Script")
    if name == "Script":
        return ad
    if name == "Parameters":
        rows = _parametric(job, attributes)
    elif folder is None:
        raise attributes.error(name, f"the rows of a {name} are not here; use gk-match --broker")
    else:
        from gridkit.jobs.reading.input_files import InputFiles

        rows = _sweep(job, attributes, InputFiles(["", folder]), name)
        del ad[name]
    values = next((values for _, values in rows), None) or [str(job.start)]
    placeholders = Placeholders(job.placeholders)
    return placeholders.fill_ad(ad, values, placeholders.dependents(ad))


def _parametric(job: Job, attributes: Attributes) -> Rows:
    job.parametric, job.placeholders = True, [PARAM]
    listed = attributes.ad["Parameters"]
    step = attributes.integer("ParameterStep", 1, 1)
    rows: Rows = ()
    if type(listed) is not List and type(attributes.ad.evaluate("Parameters")) is list:
        listed = List(map(Literal, attributes.texts("Parameters")))
    if type(listed) is List:
        start = attributes.integer("ParameterStart", 0, 0)
        values = [_parameter(item, attributes) for item in listed.items[start::step]]
        seen: set[str] = set()
        for value in values:
            if value in seen:
                raise attributes.error("Parameters", f"Parameters lists {value!r} twice")
            seen.add(value)
        job.source, job.total = ROWS, len(values)
        rows = [(f"parameter {value}", [value]) for value in values]
    else:
        job.start, job.step = attributes.integer("ParameterStart", 0, -(2**61)), step
        job.total = len(range(job.start, attributes.integer("Parameters", 0, -(2**61)), step))
    if not 1 <= job.total <= MAX_WORKUNITS:
        cause = f"this makes {job.total:,} workunits; a job has from 1 to {MAX_WORKUNITS:,}"
        raise attributes.error("Parameters", f"{cause} (a number is an upper bound, not a count)")
    del attributes.ad["Parameters"]
    return rows


def _parameter(item: Expr, attributes: Attributes) -> str:
    """One item of Parameters as text. A number keeps its spelling, such as 007."""
    if type(item) is Literal and item.spelling:
        return item.spelling
    value = text_of(item) if type(item) is Reference else evaluate(item, attributes.ad)
    is_a_date = type(item) is Binary and item.op in ("-", "/")
    if type(value) not in (str, int, float) or "\0" in str(value) or is_a_date:
        cause = f"Parameters takes strings, numbers and bare words, not {unparse(item)[:60]}"
        cause += "; put it in double quotes"
        raise attributes.error("Parameters", cause)
    return str(value)


def _script(job: Job, attributes: Attributes, scripts: Collection[str]) -> None:
    job.source, job.script = SCRIPT, attributes.text("Script")
    if job.script not in scripts:
        hint = did_you_mean(job.script, list(scripts)) or f"; it has {', '.join(scripts) or 'none'}"
        cause = f"the subproject {job.subproject} has no script {job.script!r}{hint}"
        raise attributes.error("Script", cause)
    if "Workunits" not in attributes:
        raise attributes.error("Script", "a job with a Script needs Workunits")
    job.total = attributes.integer("Workunits", 1, 1, MAX_WORKUNITS)


def _sweep(job: Job, attributes: Attributes, sandbox: InputFiles, name: str) -> Rows:
    from gridkit.jobs.reading import sweeps

    path = sandbox.locate(attributes.text(name))
    if path is None:
        raise attributes.error(name, f"there is no file {attributes.text(name)}")
    sandbox.folders.append(os.path.dirname(path))
    job.source = ROWS
    if name == "ParameterFile":
        job.placeholders, rows = [PARAM], sweeps.read_lines(path)
    else:
        columns = _respell_columns(attributes)
        if not columns:
            raise attributes.error(
                name, "no attribute uses a column; write {{name}} where one goes"
            )
        job.placeholders = list(columns.values())
        rows = sweeps.read_table(path, list(columns))
    if name == "ParameterFile" and not Placeholders([PARAM]).dependents(attributes.ad):
        raise attributes.error(name, f"no attribute uses the lines; write {PARAM} where one goes")

    def placed() -> Rows:
        empty = True
        for number, values in rows:
            empty = False
            yield f"{path}:{number}", values
        if empty:
            raise BadInput(f"{path}: the sweep has no rows")

    return placed()


def _respell_columns(attributes: Attributes) -> dict[str, str]:
    """Give each {{column}} one spelling. Returns the spellings by column."""
    from gridkit.jobs.reading.sweeps import column_key

    tokens: dict[str, str] = {}

    def token(found: re.Match[str]) -> str:
        column = column_key(found[1])
        # A heading's spaces, quotes or slashes must not be taken for syntax around its value.
        word = column if re.fullmatch(r"\w+", column) else f"column-{len(tokens)}"
        return tokens.setdefault(column, f"{{{{{word}}}}}")

    for name, expr in list(attributes.ad.items()):
        attributes.ad[name] = rewrite(
            expr, lambda node: rename(node, lambda text: re.sub(_COLUMN, token, text))
        )
    return tokens

"""Choosing where a job's workunits come from: a range, a list, a sweep or a script."""

from __future__ import annotations

import json
import math
import os
import re

from gridkit.base.errors import BadInput, did_you_mean, printable
from gridkit.base.text import read_text
from gridkit.classad import ClassAd, Expr, evaluate, rewrite, unparse, walk
from gridkit.classad.tree import Binary, List, Literal, NestedAd, Reference
from gridkit.jobs import inputs
from gridkit.jobs.attributes import Attributes
from gridkit.jobs.command import has_command
from gridkit.jobs.job import MAX_WORKUNITS, ROWS, SCRIPT, Job, new_job
from gridkit.jobs.labels import Labels
from gridkit.jobs.placeholders import (
    COLUMN,
    PARAM,
    PATH_PARTS,
    PATH_PLACEHOLDERS,
    VALUE,
    Placeholders,
    rename,
    text_of,
    with_parts,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from gridkit.jobs.reading.input_files import InputFiles

    # Where each row stands, for messages, and its values.
    Rows = Iterable[tuple[str, list[str]]]

_OF_EXACT_VALUES = ("ParameterValues", "ParameterLines", "ParameterGrid")
SOURCES = ("Parameters", "ParameterFile", "ParameterTable", *_OF_EXACT_VALUES, "ForEach", "Script")


def choose_source(
    job: Job,
    attributes: Attributes,
    sandbox: InputFiles,
    scripts: Collection[str],
    *,
    in_dag: bool = False,
) -> Rows:
    """Fill in the job's source. Returns its rows, if it has any, to be read once."""
    given = [name for name in SOURCES if name in attributes]
    if len(given) > 1:
        raise attributes.error(given[1], f"a job has either {given[0]} or {given[1]}, not both")
    if "Workunits" in attributes and given != ["Script"]:
        raise attributes.error("Workunits", "a number of workunits goes only with a script")
    kinds = [kind.lower() for kind in attributes.texts("JobType")]
    if given == ["Parameters"]:
        return _parametric(job, attributes)
    if given == ["ForEach"]:
        return _for_each(job, attributes, sandbox, in_dag=in_dag)
    if given == ["Script"]:
        _script(job, attributes, scripts)
    elif given:
        return _sweep(job, attributes, sandbox, given[0])
    elif "parametric" in kinds:
        raise attributes.error("JobType", "a parametric job needs Parameters")
    for name in (
        () if has_command(attributes.ad) else Placeholders([PARAM]).dependents(attributes.ad)
    ):
        if PARAM in unparse(attributes.ad[name]):
            raise attributes.error(name, f"{PARAM} is used, but the job has no Parameters")
    return ()


def first_workunit(attributes: Attributes, folder: str | None) -> ClassAd:
    """The ad with its first values filled in, to stand for the job in a match.

    `folder` is that of the job's file, or None if its submitter's files are out of reach.
    """
    job, ad = new_job(), attributes.ad.copy()
    attributes = Attributes(ad, attributes.error)
    name = next((name for name in SOURCES if name in attributes), "Script")
    if name == "Script":
        return ad
    if name == "Parameters":
        rows = _parametric(job, attributes)
    elif folder is None and not _is_written_here(ad[name]):
        raise attributes.error(name, f"the rows of a {name} are not here; use gk-match --broker")
    else:
        from gridkit.jobs.reading.input_files import InputFiles

        rows = choose_source(job, attributes, InputFiles(["", folder or ""]), ())
        ad.pop(name, None)
    placeholders = Placeholders([*job.placeholders, *job.path_placeholders])
    row = Labels(job).row(0, json.dumps(next((values for _, values in rows), [])))
    values = with_parts(row, 0, job.path_placeholders)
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


def _for_each(job: Job, attributes: Attributes, sandbox: InputFiles, *, in_dag: bool) -> Rows:
    """For a parent's files, which are not there yet, the one row is a sample to check with."""
    pattern = attributes.text("ForEach")
    del attributes.ad["ForEach"]
    job.source, job.placeholders, job.for_each = ROWS, [PARAM], True
    if pattern.startswith(inputs.FROM_NODE):
        if not in_dag or job.directories:
            cause = "only a node of a DAG, with no WorkingDirectory, can use another's files"
            raise attributes.error("ForEach", f"ForEach: {cause}")
        return [("", [re.sub(r"\[.+?\]|[*?]", "x", os.path.basename(pattern)), "", ""])]
    if job.directories:  # nothing is sent, so only its path leads to the file
        paths = inputs.find(job.directories[0]["path"], pattern, pattern) if pattern else []
    else:
        paths = [path for path, _ in sandbox.find(pattern, pattern)] if pattern else []
        sandbox.for_each[pattern] = paths
    if not paths:
        raise attributes.error("ForEach", f"ForEach: nothing matches {printable(pattern[:200])!r}")
    paths = sorted(map(os.path.normpath, paths), key=inputs.natural_order)
    if job.directories:
        return [(path, [path]) for path in paths]
    return [(printable(path), [os.path.basename(path), inputs.as_path(path)]) for path in paths]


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


def _is_written_here(source: Expr) -> bool:
    return type(source) in (List, NestedAd)


def _sweep(job: Job, attributes: Attributes, sandbox: InputFiles, name: str) -> Rows:
    from gridkit.jobs.reading import sweeps, values

    ad, listed = attributes.ad, None
    if name == "ParameterGrid":
        _grid(job, attributes, values.read_grid(attributes))
        return ()
    if name == "ParameterValues" or (name == "ParameterTable" and type(ad[name]) is List):
        path, listed = name, values.written_values(attributes, name)
    elif found := sandbox.locate(attributes.text(name)):
        path = found
        sandbox.folders.append(os.path.dirname(path))
    else:
        raise attributes.error(name, f"there is no file {attributes.text(name)}")
    del ad[name]
    job.source = ROWS
    rows: Iterable[tuple[int, list[str]]]
    if name == "ParameterTable":
        text = read_text(path, sweeps.MAX_BYTES) if listed is None else "\n".join(listed)
        columns = _respell_columns(attributes)
        if has_command(ad) and _path_placeholders(ad, PATH_PARTS):
            headings = sweeps.columns_of(text, path)
            _refuse_unclear_value(attributes, name, headings)
            columns = columns or {headings[0]: "{{column-0}}"}
        if not columns:
            cause = "no attribute uses a column; write {{name}} where one goes"
            raise attributes.error(name, cause)
        job.placeholders, job.columns = (
            list(columns.values()),
            sweeps.headings_of(text, path, [*columns]),
        )
        rows = sweeps.read_table(text, path, [*columns], with_all=True)
    else:
        token = PARAM if name == "ParameterFile" else VALUE
        if name == "ParameterFile":
            rows = sweeps.read_lines(path)
        else:
            if listed is None:
                listed = values.read_values(path, null=attributes.flag("NullSeparated"))
            rows = values.as_rows(listed, path)
        job.placeholders = [token]
        if not Placeholders([PARAM] if token == PARAM else PATH_PLACEHOLDERS).dependents(ad):
            raise attributes.error(
                name, f"no attribute uses the lines; write {token} where one goes"
            )
    if name in _OF_EXACT_VALUES or (name == "ParameterTable" and has_command(ad)):
        used = _path_placeholders(ad, PATH_PLACEHOLDERS)
        job.path_placeholders = [token for token in used if token not in job.placeholders]

    def placed() -> Rows:
        empty = True
        for number, row in rows:
            empty = False
            yield f"{path}:{number}", row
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
            expr, lambda node: rename(node, lambda text: re.sub(COLUMN, token, text))
        )
    return tokens


def _grid(job: Job, attributes: Attributes, axes: dict[str, list[str]]) -> None:
    del attributes.ad["ParameterGrid"]
    columns = _respell_columns(attributes)
    for column in columns.keys() - axes.keys():
        hint = did_you_mean(column, list(axes)) or f"; it has {', '.join(axes)}"
        raise attributes.error("ParameterGrid", f"the grid has no column {column[:100]!r}{hint}")
    if _path_placeholders(attributes.ad, PATH_PARTS):
        _refuse_unclear_value(attributes, "ParameterGrid", list(axes))
    job.path_placeholders = _path_placeholders(attributes.ad, PATH_PLACEHOLDERS)
    # A column that nothing uses repeats the others.
    job.placeholders = [columns.get(name, f"{{{{unused-{at}}}}}") for at, name in enumerate(axes)]
    job.columns = list(axes)
    job.grid, job.total = list(axes.values()), math.prod(map(len, axes.values()))
    if job.total > MAX_WORKUNITS:
        cause = f"this makes {job.total:,} workunits; a job has at most {MAX_WORKUNITS:,}"
        raise attributes.error("ParameterGrid", cause)


def _path_placeholders(ad: ClassAd, tokens: Iterable[str]) -> list[str]:
    """Those of the tokens that the ad's strings hold."""
    texts = "\0".join(text_of(node) for expr in ad.values() for node in walk(expr))
    return [token for token in tokens if token in texts]


def _refuse_unclear_value(attributes: Attributes, name: str, columns: list[str]) -> None:
    if len(columns) > 1:
        cause = f"{VALUE} and its kin need one column, and there are {len(columns)}; write "
        raise attributes.error(name, cause + printable(f"{{{{{columns[0][:100]}}}}} or another"))

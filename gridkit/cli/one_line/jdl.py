"""Writing the JDL for a command and its options."""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput, printable
from gridkit.base.text import display_name, read_text
from gridkit.base.wildcards import has_wildcards, matching_paths
from gridkit.classad import MAX_AD_SIZE, ClassAd, parse_expression, unparse
from gridkit.classad.lexer import is_plain_name
from gridkit.classad.tree import List
from gridkit.jobs.placeholders import COLUMN, PATH_PLACEHOLDERS, SEQUENCE, VALUE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from gridkit.classad import Expr

_LONGEST_NAME = 100


def write_jdl(options: Namespace) -> str:
    words = list(options.command)
    if not words[0]:
        raise BadInput("the command's first word is empty")
    name = options.name or os.path.basename(words[0])[:_LONGEST_NAME]
    ad, source = ClassAd({"JobName": printable(name)}), ClassAd()
    columns = _add_source(source, options)
    place = _sandbox(options, words) if is_sandboxed(options) else _in_place(options)
    ad["Command"] = List.of_strings(_with_values(words, columns) if source else words)
    for part in (place, _requests(options), source):
        for attribute, expr in part.items():
            ad[attribute] = expr
    for assignment in options.set or ():
        attribute, _, text = (each.strip() for each in assignment.partition("="))
        if not (is_plain_name(attribute) and text):
            raise BadInput(f"--set takes NAME=EXPR, as in MaxRunning=4, not {assignment[:100]!r}")
        ad[attribute] = _setting(attribute, text)
    text = "".join(f"  {attribute} = {unparse(expr)};\n" for attribute, expr in ad.items())
    if len(text.encode()) + 4 > MAX_AD_SIZE:
        raise BadInput(
            f"the values take more than a JDL's limit of {MAX_AD_SIZE:,} bytes; save them in a "
            "file, and give its name to --lines or --table"
        )
    return f"[\n{text}]\n"


def _setting(attribute: str, text: str) -> Expr | str:
    """A size, a time or a CE needs no quotes, as for gk-retry. Nor does OutputName."""
    from gridkit.jobs.reading.requests import is_bare_string

    if is_bare_string(attribute, text) or (attribute.lower() == "outputname" and '"' not in text):
        return text
    return parse_expression(text, f"--set {attribute}")


def is_sandboxed(options: Namespace) -> bool:
    return bool(options.sandbox or options.send or options.fetch)


def _add_source(ad: ClassAd, options: Namespace) -> list[str] | None:
    """Returns the source's columns, if it has any and the command has to be told them."""
    if options.each:
        ad["ParameterValues"] = List.of_strings(v for each in options.each for v in _expanded(each))
    elif options.lines and (path := _lasting_path(options.lines[0])):
        ad["ParameterLines"] = path
        if options.null:
            ad["NullSeparated"] = True
    elif options.lines:
        from gridkit.jobs.reading.values import read_values

        if not (values := read_values(options.lines[0], null=options.null)):
            raise BadInput(f"{display_name(options.lines[0])}: it has no values")
        ad["ParameterValues"] = List.of_strings(values)
    elif options.table:
        return _add_table(ad, options.table[0], options.command)
    elif options.grid:
        ad["ParameterGrid"] = grid = _grid(options.grid)
        return list(grid)
    return None


def _expanded(value: str) -> list[str]:
    """What a pattern matches. A file's name is no pattern: the shell may have expanded it."""
    if not has_wildcards(value) or os.path.lexists(value):
        return [value]
    if not (found := matching_paths(os.path.expanduser(value))):
        raise BadInput(
            f"--each: nothing matches {printable(value)}; if it is no pattern, give it with --lines"
        )
    return found


def _lasting_path(path: str) -> str:
    """The absolute path of a file that can be read again; empty for stdin or a pipe."""
    is_a_stream = path == "-" or os.path.abspath(path).startswith(
        ("/dev/fd/", "/dev/std", "/proc/")
    )
    return "" if is_a_stream or not os.path.isfile(path) else os.path.abspath(path)


def _add_table(ad: ClassAd, path: str, words: list[str]) -> list[str]:
    from gridkit.jobs.reading.sweeps import MAX_BYTES, columns_of

    text, lasting = read_text(path, MAX_BYTES), _lasting_path(path)
    if "\0" in text:
        raise BadInput(f"{display_name(path)}: a NUL character; save the file as UTF-8")
    ad["ParameterTable"] = lasting or List.of_strings(text.removesuffix("\n").split("\n"))
    names_columns = any(re.search(COLUMN, word) for word in words) and VALUE not in words
    return [] if names_columns else columns_of(text, display_name(path))


def _grid(axes: list[str]) -> ClassAd:
    grid = ClassAd()
    for axis in axes:
        name, _, listed = axis.partition("=")
        if not (re.fullmatch(r"[^{}]+", name.strip()) and all(listed.split(","))):
            raise BadInput(f"--grid takes NAME=A,B with no empty value, not {axis[:100]!r}")
        if name in grid:
            raise BadInput(f"--grid: {printable(name)} is given twice")
        grid[name] = List.of_strings(listed.split(","))
    return grid


def _with_values(words: list[str], columns: list[str] | None) -> list[str]:
    """The command, with the values last if it has no placeholder. A word {} is all columns."""
    pattern = "|".join([*map(re.escape, PATH_PLACEHOLDERS), *[COLUMN] * (columns is not None)])
    if not any(re.search(pattern, word) for word in words):
        words = [*words, VALUE]
    if not columns:
        return words
    row = [f"{{{{{column}}}}}" for column in columns]
    return [each for word in words for each in (row if word == VALUE else [word])]


def _in_place(options: Namespace) -> ClassAd:
    # The shell's name for it may be the one that a cluster's nodes have, as under automount.
    folder, named = os.getcwd(), os.path.normpath(os.environ.get("PWD", ""))
    if os.path.isabs(named) and os.path.isdir(named) and os.path.samefile(named, folder):
        folder = named
    ad = ClassAd({"WorkingDirectory": folder})
    if options.env or not options.clean_env:
        ad["GetEnv"] = options.env if options.clean_env else True
    return ad


def _sandbox(options: Namespace, words: list[str]) -> ClassAd:
    """A program that is named by a relative path is sent too, and `words` is changed for that."""
    sent = [_plain_entry(path) for path in options.send or ()]
    normal, program = list(map(os.path.normpath, sent)), os.path.normpath(words[0])
    is_in_a_sent_folder = "/" in program and program.partition("/")[0] in normal
    is_own = "/" in words[0] and not os.path.isabs(program) and os.path.isfile(program)
    if is_own and not is_in_a_sent_folder:
        sent += [] if program in normal else [_plain_entry(program)]
        words[0] = f"./{os.path.basename(program)}"
    fetched = [path.replace("$", "$$") for path in options.fetch or ()]
    lists = {"InputSandbox": sent, "OutputSandbox": fetched, "GetEnv": options.env}
    return ClassAd({name: listed for name, listed in lists.items() if listed})


def _plain_entry(path: str) -> str:
    """InputSandbox would expand a leading $ or ~, as the shell has done already."""
    return f"./{path}" if path.startswith(("$", "~")) else path


def _requests(options: Namespace) -> ClassAd:
    ad = ClassAd()
    texts = {
        "Subproject": options.subproject,
        "VirtualOrganisation": options.vo,
        "SubmitTo": options.resource,
        "RequestMemory": options.memory,
        "Deadline": options.deadline,
    }
    for attribute, text in texts.items():
        if text is not None:
            ad[attribute] = text
    for attribute, option in (
        ("CpuNumber", "cores"),
        ("RequestGPUs", "gpus"),
        ("RetryCount", "retries"),
    ):
        if (text := getattr(options, option)) is not None:
            ad[attribute] = _count(text, f"--{option}")
    if options.retries:
        ad["RetryOnFailure"] = True
    if options.requirements:
        each = [unparse(parse_expression(text, "--requirements")) for text in options.requirements]
        ad["Requirements"] = parse_expression(f"({') && ('.join(each)})", "--requirements")
    if options.rank:
        ad["Rank"] = parse_expression(options.rank, "--rank")
    return ad


def _count(text: str, option: str) -> Expr:
    if re.fullmatch(r"[0-9]{1,9}", text):
        return parse_expression(text, option)
    if re.fullmatch(COLUMN, text) or text in (VALUE, SEQUENCE):
        return parse_expression(f"real({unparse(text)})", option)  # int() would make 1.5 a 1
    raise BadInput(f"{option} takes a whole number or a placeholder, not {text[:100]!r}")

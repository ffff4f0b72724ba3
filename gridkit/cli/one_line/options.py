"""The options of a job with no file, and finding the command among the arguments."""

from __future__ import annotations

import os

from gridkit.base.errors import BadInput, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from gridkit.cli.arguments import Parser

USAGE = """%(prog)s [options] JDL [FILE ...]
       %(prog)s [SOURCE] [options] -- COMMAND [WORD ...]
       %(prog)s [options] SCRIPT [WORD ...]"""

_LISTS = ("--each", "--send", "--fetch")
# Name, metavar, action and help.
_SOURCES = (
    ("--each", "VALUE", "extend", "a workunit for each value; a quoted pattern is expanded"),
    ("--lines", "FILE", "append", "a workunit for each line; - is stdin"),
    ("--null", "", "store_true", "NUL characters end the lines, as with find -print0"),
    ("--table", "FILE", "append", "a workunit for each row, with {{column}} for its values"),
    ("--grid", "NAME=A,B", "append", "a workunit for each combination; may be repeated"),
)
_FOR_A_COMMAND = (
    ("--cores", "N", "store", "for each workunit"),
    ("--memory", "SIZE", "store", "for each workunit"),
    ("--gpus", "N", "store", "for each workunit"),
    ("--deadline", "TIME", "store", "the longest that a workunit may run"),
    ("--requirements", "EXPR", "append", "that a CE must meet"),
    ("--rank", "EXPR", "store", "the CE with the highest is preferred"),
    ("--retries", "N", "store", "try a workunit that fails so many more times"),
    ("--set", "NAME=EXPR", "append", "any other JDL attribute; may be repeated"),
    ("--send", "PATH", "extend", "run in a sandbox, with these inputs"),
    ("--fetch", "PATH", "extend", "run in a sandbox, and keep these outputs"),
    ("--sandbox", "", "store_true", "run in a sandbox, even with no file to send or fetch"),
    ("--clean-env", "", "store_true", "pass on only PATH, the locale and what --env names"),
    ("--print-jdl", "", "store_true", "print the job as JDL, and do not submit it"),
)


def add_command_options(parser: Parser) -> None:
    for title, options in (("SOURCE", _SOURCES), ("options for a command", _FOR_A_COMMAND)):
        group = parser.add_argument_group(title)
        for name, metavar, action, purpose in options:
            if name in _LISTS:
                group.add_argument(name, metavar=metavar, action=action, nargs="+", help=purpose)
            elif metavar:
                group.add_argument(name, metavar=metavar, action=action, help=purpose)
            else:
                group.add_argument(name, action=action, help=purpose)


def parse_job_arguments(parser: Parser, argv: list[str]) -> Namespace:
    """The options. Their `command` has the words of a job with no file, or else is empty."""
    own, lists, command = _split(parser, argv)
    options = parser.parse_args(own)
    vars(options).update(lists, command=command)
    names = (name for name, *_ in (*_SOURCES, *_FOR_A_COMMAND))
    given = [name for name in names if getattr(options, name[2:].replace("-", "_"))]
    if given and not command:
        parser.error(f"{given[0]} is for a job with no file; give its command after --")
    if not (command or options.jdl):
        parser.error("give a JDL file, a script, or a command after --")
    sources = [name for name, metavar, *_ in _SOURCES if metavar and name in given]
    if len(sources) > 1 or len(options.lines or options.table or "") > 1:
        parser.error("give one SOURCE; for combinations of values, repeat --grid")
    if options.null and not options.lines:
        parser.error("--null goes with --lines")
    return options


def _split(parser: Parser, argv: list[str]) -> tuple[list[str], dict[str, list[str]], list[str]]:
    """The words for the parser, the values of the options that take lists, and the command."""
    actions = parser._option_string_actions
    own: list[str] = []
    lists: dict[str, list[str]] = {}
    at = 0
    while at < len(argv):
        word, at = argv[at], at + 1
        name, equals, value = word.partition("=")
        if word == "--":
            is_file = (
                at < len(argv) and not os.access(argv[at], os.X_OK) and _kind_of(argv[at]) == "job"
            )
            return ([*own, *argv[at - 1 :]], lists, []) if is_file else (own, lists, argv[at:])
        if name in _LISTS:
            values = [value] if equals else []
            while at < len(argv) and _is_value(argv[at], argv[at].partition("=")[0] in actions):
                values.append(argv[at])
                at += 1
            if not values:
                parser.error(f"{name} needs a value")
            lists.setdefault(name[2:], []).extend(values)
        elif word in actions and actions[word].nargs is None and at < len(argv):
            own += [f"{word}={argv[at]}"] if word == "--rank" else [word, argv[at]]  # as in -Load
            at += 1
        elif word.startswith("-") and word != "-":
            own.append(word)
        elif _kind_of(word, parses=False) == "script":
            return own, lists, [*_script_command(word), *argv[at:]]
        else:
            return [*own, word, *argv[at:]], lists, []
    return own, lists, []


def _is_value(word: str, is_option: bool) -> bool:
    """Whether a list goes on with this word. A shell's wildcard may give one that starts with -."""
    if word in ("-", "--") or not word.startswith("-"):
        return word != "--"
    if is_option and os.path.lexists(word):
        raise BadInput(
            f"{printable(word)} is both an option and a file; put the wildcard in quotes, or "
            f"write ./{printable(word)}"
        )
    return not is_option and (word[1] in "0123456789." or os.path.lexists(word))


def _kind_of(path: str, *, parses: bool = True) -> str:
    """Whether a file is a "script", a "job" file, or "" if it is neither for sure.

    Without `parses`, only what looks like a script is read to see if it is a job after all.
    """
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, "rb") as file:
        head = file.read(5)
    if head.startswith(b"\x7fELF"):
        return "script"
    if path.endswith(".jdl"):
        return "job"
    from gridkit.base.text import read_text
    from gridkit.classad import MAX_AD_SIZE
    from gridkit.jobs.reading.jobfile import read_job

    is_like_a_script = head.removeprefix(b"\xef\xbb\xbf").startswith(b"#!")
    is_like_a_script |= path.endswith((".sh", ".bash"))
    if not (parses or is_like_a_script):
        return ""
    try:
        ad = read_job(read_text(path, MAX_AD_SIZE), path).ad
        if any(name in ad for name in ("Executable", "Command", "Nodes", "Script", "Subproject")):
            return "job"
    except BadInput:
        pass
    return "script" if is_like_a_script else ""


def _script_command(path: str) -> list[str]:
    """The words that start a script, which need not be executable."""
    from gridkit.jobs.reading.script_check import script_fault

    if fault := script_fault(path):
        raise BadInput(f"{printable(path)} {fault}")
    path = path if "/" in path else f"./{path}"
    if os.access(path, os.X_OK):
        return [path]
    with open(path, "rb") as file:
        first = os.fsdecode(file.readline(4096))
    return [*(first[2:].strip().split(None, 1) if first.startswith("#!") else ["bash"]), path]

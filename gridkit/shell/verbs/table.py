"""The one table that drives dispatch, help and authorisation, and the parser of requests."""

from __future__ import annotations

from gridkit.base.errors import BadInput, NotAllowed, did_you_mean, printable

MAX_REQUEST = 100_000

# What a verb asks of the scientist.
KEY = "key"
GRANT = "grant"


class Verb:
    """One verb. `usage` is also its grammar: [--flag], [--option=VALUE], then the operands.

    An operand in brackets is optional, and one that ends in dots repeats.
    """

    def __init__(self, name: str, usage: str, needs: str, handler: str, summary: str) -> None:
        self.name, self.usage, self.needs, self.summary = name, usage, needs, summary
        self.module, _, self.function = handler.partition(".")
        words = usage.split()
        self.options = {
            word.strip("[]").partition("=")[0]: "=" in word
            for word in words
            if word.startswith("[--")
        }
        self.options.update({"--nick": True, "--wire": False})
        self.operands = [word for word in words if not word.startswith("[--")]


_SUBMIT_OPTIONS = (
    "[--priority=N] [--subproject=NAME] [--name=NAME] [--token=TEXT] [--after=IDS] [--env]"
)
_SELECTORS = "[--owner=NICK] [--subproject=NAME] [--app=NAME] [--state=STATE]"
VERBS = {
    name: Verb(name, *rest)
    for name, *rest in (
        ("help", "", KEY, "account.show_help", "this list"),
        ("debug", "[--json]", KEY, "account.debug", "test the connection, the key and the grants"),
        (
            "profile",
            "[--json] [FIELD=VALUE...]",
            KEY,
            "account.profile",
            "show yours, or set name, email or institution",
        ),
        (
            "submit",
            _SUBMIT_OPTIONS,
            GRANT,
            "submission.submit",
            "send the job.jdl of the tar.gz on standard input",
        ),
        (
            "check",
            _SUBMIT_OPTIONS,
            GRANT,
            "submission.check",
            "check such a job without sending it",
        ),
        (
            "settle",
            "TOKEN",
            KEY,
            "settling.settle",
            "print the job sent with a token, or void the token",
        ),
        (
            "list-match",
            "[--json] [--rank] [--explain] [--ce=CEID] [--vo=VO]",
            GRANT,
            "matching.list_match",
            "the CEs that match the JDL on standard input",
        ),
        ("info", "[--json]", GRANT, "matching.info", "the ClassAd of each CE and SE"),
        (
            "status",
            f"[--json] [--workunits] [--waves] [--nodes] [--apps] {_SELECTORS} [ID...]",
            GRANT,
            "queries.status",
            "how your jobs stand",
        ),
        ("rows", "ID...", GRANT, "output.rows", "each workunit's values and cost, as JSON"),
        ("wait", "[--timeout=SECONDS] ID...", GRANT, "queries.wait", "wait for jobs to end"),
        (
            "log",
            "[--json] [--no-attempts] [--workunit=INDEX] ID...",
            GRANT,
            "queries.log",
            "their history",
        ),
        (
            "tail",
            "[--lines=N] [--all] ID [INDEX]",
            GRANT,
            "tail.tail",
            "follow a workunit's output",
        ),
        ("queue", "[--json] [SUBPROJECT...]", GRANT, "queries.queue", "your jobs in each queue"),
        ("next", "[--json] [SUBPROJECT...]", GRANT, "queries.next_job", "which of them is next"),
        ("report", "[--period=TIME]", GRANT, "statistics.report", "your figures, as an HTML page"),
        (
            "stats",
            "[--json] [--csv] [--prometheus] [--period=TIME]"
            " [--from=DATE] [--to=DATE] [--by=FIELDS] [TABLE]",
            GRANT,
            "statistics.stats",
            "the same figures as tables",
        ),
        (
            "output",
            "[--stdout] [--new] [--node=NAME] [--file=PATH] ID...",
            GRANT,
            "output.output",
            "their results, as a tar.gz on standard output",
        ),
        (
            "fetched",
            "[--stdout] RECEIPT...",
            GRANT,
            "output.fetched",
            "a client's word that results are on its disk",
        ),
        ("move", "PLACE ID...", GRANT, "actions.reorder", "move a job among yours; 1 is first"),
        ("priority", "N ID...", GRANT, "actions.reorder", "set the priority; higher goes first"),
        ("hold", f"{_SELECTORS} [ID...]", GRANT, "actions.act", "pause jobs"),
        ("release", f"{_SELECTORS} [ID...]", GRANT, "actions.act", "let them go on"),
        (
            "retry",
            f"[--cancelled] [--set=NAME=EXPR] {_SELECTORS} [ID...]",
            GRANT,
            "actions.act",
            "relaunch the workunits that failed",
        ),
        ("cancel", f"{_SELECTORS} [ID...]", GRANT, "actions.act", "stop jobs"),
        ("clear", "ID...", GRANT, "actions.act", "note that you have fetched their output"),
        ("erase", "ID...", GRANT, "actions.act", "remove jobs and their results"),
        (
            "sql",
            "[--json] QUERY...",
            GRANT,
            "queries.sql",
            "a SELECT on your jobs, workunits, attempts and events",
        ),
    )
}
IBERCIVIS = {
    "eliminar": "erase",
    "listarcola": "queue",
    "relanzar": "retry",
    "sig_job": "next",
    "status_job": "status",
    "status_job_dos": "status",
    "update_user": "profile",
    "verificador": "check",
    "verificador_new": "check",
    "msql": "sql",
}
_ALIASES = {"relaunch": "retry", "send": "submit", "--help": "help", "-h": "help", **IBERCIVIS}

_TRANSFERS = ("scp", "sftp", "sftp-server", "internal-sftp", "rsync")
_NO_TRANSFERS = (
    "scp, sftp and rsync do not work here. Send a job with `ssh HOST submit < job.tar.gz` or "
    "gk-submit, and fetch results with `ssh HOST output ID | tar xz` or gk-output"
)


class VerbCall:
    def __init__(self, verb: Verb, options: dict[str, str], operands: list[str]) -> None:
        self.verb, self.options, self.operands = verb, options, operands


def parse_request(text: str, nick: str | None = None) -> VerbCall:
    if len(text) > MAX_REQUEST:
        raise BadInput(
            f"the request is over {MAX_REQUEST:,} characters; give - and send ids as input"
        )
    if not text.replace("\t", " ").isprintable():
        raise BadInput("the request holds a line break or another control character")
    name, rest = _first_word(text)
    verb = VERBS.get(_ALIASES.get(name, name or "help"))
    if verb is None:
        if name.rpartition("/")[2] in _TRANSFERS:
            raise NotAllowed(_NO_TRANSFERS)
        hint = (
            did_you_mean(name[:40], [*VERBS, *IBERCIVIS])
            or "; there is no shell here, and `help` lists the commands"
        )
        raise NotAllowed(f"unknown command {name[:40]!r}{hint}")
    if name == "msql":
        mode, rest = _first_word(rest)
        if mode != "ro":
            raise NotAllowed("only reading is allowed; usage: msql ro [QUERY]")
        rest = rest or "-"
    words = _query_words(rest) if verb.name == "sql" else _split(rest)
    options: dict[str, str] = {}
    operands: list[str] = []
    pending = iter(words)
    for word in pending:
        option, equals, value = word.partition("=")
        if not option.startswith("--") or " " in option:
            operands.append(word)
        elif option not in verb.options or (equals and not verb.options[option]):
            raise _usage(verb, f"unknown option {word[:40]}")
        else:
            value = next(pending, "") if verb.options[option] and not equals else value
            is_repeated = option == "--set" and "set" in options  # then it has a line for each
            options[option[2:]] = f"{options['set']}\n{value}" if is_repeated else value
    # Ibercivis's commands name the scientist first.
    if (name in IBERCIVIS or name == "move") and operands[:1] == [nick]:
        del operands[0]
    required = [each for each in verb.operands if not each.startswith("[")]
    repeats = any("..." in each for each in verb.operands)
    if len(operands) < len(required) or (len(operands) > len(verb.operands) and not repeats):
        raise _usage(verb, "wrong number of arguments")
    return VerbCall(verb, options, operands)


def _first_word(text: str) -> tuple[str, str]:
    first, rest, *_ = (*text.split(None, 1), "", "")
    return first, rest


def _split(text: str) -> list[str]:
    if not any(char in text for char in "'\"\\"):
        return text.split()
    import shlex

    try:
        return shlex.split(text)
    except ValueError as error:
        raise BadInput(f"the request has {str(error).lower()}") from None


def _query_words(text: str) -> list[str]:
    """Split an sql request into options and one query, left whole since ssh drops quoting."""
    words = []
    while text.startswith("--"):
        word, text = _first_word(text)
        words.append(word)
    return words + (_split(text) if text.startswith(("'", '"')) else [text] if text else [])


def _usage(verb: Verb, cause: str) -> BadInput:
    return BadInput(f"{printable(cause)}; usage: {verb.name} {verb.usage}".rstrip())

"""The Ibercivis job file: `key=value` lines, each of which becomes a JDL attribute."""

from __future__ import annotations

import re

from gridkit.base.errors import BadInput, SourceError, did_you_mean
from gridkit.classad import ClassAd, parse_ad, parse_expression
from gridkit.jobs.attributes import Attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _text(value: str) -> str:
    quoted = re.fullmatch(r"""("[^"]*"|'[^']*')\s*;?\s*(#.*)?""", value)
    return quoted[1][1:-1] if quoted else re.split(r"\s#", value)[0].rstrip("; \t")


def _number(value: str) -> int:
    digits = _text(value)
    # 1.000 is a thousand in Spain and one elsewhere, but counts are whole.
    if not re.fullmatch(
        r"-?\d{1,18}|[1-9]\d{0,2}(?:([,_ ])\d{3}(?:\1\d{3}){0,4})", digits, re.ASCII
    ):
        raise ValueError(f"{digits!r} is not a whole number; write digits only")
    return int(re.sub("[,_ ]", "", digits))


def _list(value: str) -> list[str]:
    """Parse a list, plain or in JDL's form with quotes and braces."""
    text = re.sub(r"^\{(?!\{[^{])(.*)\}$", r"\1", _text(value))
    return [
        _text(each.strip()) for each in re.findall(r"""\s*(?:"[^"]*"|'[^']*')\s*|[^,;]+""", text)
    ]


def _words(value: str) -> str:
    """Parse arguments. Quotes inside belong to the shell, as does a final # or \\;."""
    text = re.sub(r"(?<!\\);$", "", value).rstrip()
    return text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text


def _flag(value: str) -> bool:
    word = _text(value).lower()
    if word not in ("yes", "true", "no", "false"):
        raise ValueError(f"{word!r} is neither yes nor no")
    return word in ("yes", "true")


_KEYS: dict[str, tuple[str, Callable[[str], object] | None]] = {
    "proyecto": ("Subproject", _text),
    "subproject": ("Subproject", _text),
    "script": ("Script", _text),
    "nwus": ("Workunits", _number),
    "workunits": ("Workunits", _number),
    "nombre": ("JobName", _text),
    "name": ("JobName", _text),
    "requirements": ("Requirements", None),
    "rank": ("Rank", None),
    "vo": ("VirtualOrganisation", _text),
    "app": ("Executable", _text),
    "arguments": ("Arguments", _words),
    "lines": ("ParameterFile", _text),
    "table": ("ParameterTable", _text),
    "inputs": ("InputSandbox", _list),
    "outputs": ("OutputSandbox", _list),
    "waves": ("Waves", _number),
    "max_waves": ("MaxWaves", _number),
    "cpus": ("CpuNumber", _number),
    "gpus": ("RequestGPUs", _number),
    "memory": ("RequestMemory", _text),
    "deadline": ("Deadline", _text),
    "cpu_limit": ("CpuLimit", _text),
    "retries": ("RetryCount", _number),
    "retry_on_failure": ("RetryOnFailure", _flag),
    "max_failure_percent": ("MaxFailurePercent", _number),
    "max_running": ("MaxRunning", _number),
    "getenv": ("GetEnv", _list),
    "notify": ("Notify", _list),
}
_TELLING_KEYS = frozenset(
    ("proyecto", "subproject", "script", "nwus", "workunits", "nombre", "app", "lines", "table")
)


def read_job(text: str, filename: str) -> Attributes:
    """A JDL file's or a job file's attributes."""
    if is_job_file(text):
        return read_job_file(text, filename)
    ad = parse_ad(text, filename)
    as_parsed = ad.copy()

    def locate(name: str, cause: str) -> BadInput:
        error = as_parsed.error_at(name, cause)
        return error if isinstance(error, SourceError) else BadInput(f"{filename}: {cause}")

    return Attributes(ad, locate)


def is_job_file(text: str) -> bool:
    """Whether a text is a job file. JDL has Executable or Nodes, or starts with a bracket."""
    lines = (line.replace(":", "=").partition("=") for line in text.split("\n"))
    if _TELLING_KEYS.isdisjoint(key.strip(" \t").lower() for key, equals, _ in lines if equals):
        return False
    jdl = r"^[ \t]*(\[|(executable|nodes)\s*=|command\s*=\s*\{)|;\s*(executable|nodes)\s*="
    return not re.search(jdl, text, re.IGNORECASE | re.MULTILINE)


def read_job_file(text: str, filename: str) -> Attributes:
    ad = ClassAd({"OutputSandbox": "*"})
    offsets: dict[str, int] = {}
    for number, line in enumerate(re.finditer(r"(?m)^[^\S\n]*(.*)", text), 1):
        at = line.start(1)
        if not line[1].strip() or line[1].startswith(("#", "//")):
            continue
        key, equals, value = line[1].partition("=")
        if not equals:
            raise SourceError("expected key=value", filename, text, at)
        start = line.end() - len(value.lstrip())
        key = key.strip().lower()
        if key not in _KEYS:
            raise SourceError(
                f"unknown key {key!r}{did_you_mean(key, list(_KEYS))}", filename, text, at
            )
        name, convert = _KEYS[key]
        if name in offsets:
            first = text.count("\n", 0, offsets[name]) + 1
            raise SourceError(f"{key} is set on line {first} already", filename, text, at)
        offsets[name] = at
        try:
            if convert:
                ad[name] = convert(value.strip())
            else:
                in_place = " " * (start - line.start()) + value.strip().removesuffix(";")
                ad[name] = parse_expression(in_place, filename, number)
        except ValueError as error:
            raise SourceError(f"{key}: {error}", filename, text, start) from None
    if not offsets.keys() & {"Script", "Executable", "ParameterFile", "ParameterTable"}:
        raise BadInput(f"{filename}: the job file needs script=, or a sweep in lines= or table=")
    if "Script" in offsets and "Workunits" not in offsets:
        raise BadInput(f"{filename}: the job file needs nwus=, the number of workunits")

    def locate(name: str, cause: str) -> BadInput:
        if name in offsets:
            return SourceError(cause, filename, text, offsets[name])
        return BadInput(f"{filename}: {cause}")

    return Attributes(ad, locate)

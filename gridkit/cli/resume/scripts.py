"""What a command in place uses by way of its scripts: files, programs and variables."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

BETWEEN_WORDS = r"""[\s;|&<>()'"`=,:@]+"""
APPENDED_TO = r""">>\s*["']?([^\s;|&<>()'"]+)"""
COMMAND_WORD = r"(?:^|[;|&(\n])[ \t]*([\w.+-]+)"

_WRAPPED_COMMAND = r"\b(?=(?:env|exec|time|nice|nohup|srun|if|then|else|do) +([\w.+-]+))"
# Programs and their libraries read these, though no script mentions them.
_ALWAYS_READ = frozenset(
    """LANG LC_ALL LC_COLLATE LC_CTYPE LC_NUMERIC TZ LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH PERL5LIB
    R_LIBS R_LIBS_USER CLASSPATH""".split()  # noqa: SIM905
)
# These describe a login or an allocation. For PATH, the programs that it finds count instead.
_INCIDENTAL = r"""(?x) PATH|TMPDIR|SHLVL|TERM|COLUMNS|LINES|DISPLAY|HOSTNAME|\w+_NUM_THREADS
    |\w+_VISIBLE_DEVICES|(?:GRIDKIT|SSH|XDG_SESSION|SLURM|PBS|SGE|LSB)_\w+"""
_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".pl", ".r", ".rb", ".jl", ".awk")
_LONGEST_TEXT = 256 << 10
_MOST_FILES = 100  # a text that names more is a list of other workunits' files


def settings(variables: Mapping[str, str], mentioned: Iterable[str]) -> list[tuple[str, str]]:
    """The submitter's variables that a workunit's result may depend on."""
    names = variables.keys() & _ALWAYS_READ.union(mentioned)
    return sorted((name, variables[name]) for name in names if not re.fullmatch(_INCIDENTAL, name))


class Scripts:
    """Reads a command's words, the small text files that they name, and the scripts those name."""

    def __init__(
        self, folder: str, variables: Mapping[str, str], texts: list[str], paths: list[str]
    ) -> None:
        self._folder = folder
        self._variables = variables
        self.words: set[str] = set()  # of the command and its scripts
        self.programs: set[str] = set()  # that the PATH has for their commands
        self.files: list[str] = []  # that are there, and that `paths` lacks
        self._stems: dict[str, set[str]] = {}
        self._seen = set(map(os.path.normpath, paths))
        text = "\n".join(texts)
        self._read_code(text)
        self._add_files(text, folder)
        for path in paths:
            self._read(path, only_code=False)
        for path in self.files:
            self._read(path, only_code=True)
        self.files += sorted(self.programs - self._seen)

    def _read(self, path: str, *, only_code: bool) -> None:
        if not (os.path.isfile(path) and 0 < os.path.getsize(path) <= _LONGEST_TEXT):
            return
        if not os.access(path, os.R_OK):
            return
        with open(path, "rb") as file:
            text = os.fsdecode(file.read(_LONGEST_TEXT))
        is_code = text.startswith("#!") or path.lower().endswith(_SCRIPT_ENDINGS)
        if "\0" in text or (only_code and not is_code):
            return
        if is_code:
            self._read_code(text)
            modules = re.findall(r"(?m)^[ \t]*(?:from|import) +([\w.]+)", text)
            text += "".join(f" {module.replace('.', '/')}.py" for module in modules)
        self._add_files(text, os.path.dirname(path))

    def _read_code(self, text: str) -> None:
        self.words.update(re.findall(r"\w+", text))
        places = filter(os.path.isabs, self._variables.get("PATH", os.defpath).split(":"))
        missing = {*re.findall(COMMAND_WORD, text), *re.findall(_WRAPPED_COMMAND, text)}
        for place in places:
            found = {name for name in missing if os.path.isfile(f"{place}/{name}")}
            self.programs.update(os.path.realpath(f"{place}/{name}") for name in found)
            missing -= found

    def _add_files(self, text: str, beside: str) -> None:
        text = re.sub(r"\$\{?(\w+)\}?", lambda use: self._variables.get(use[1], use[0]), text)
        words = set(re.split(BETWEEN_WORDS, text)).difference(re.findall(APPENDED_TO, text))
        home = os.path.expanduser("~")
        paths = {
            os.path.join(self._folder, re.sub(r"^~(?=/)", lambda _: home, word)) for word in words
        }
        # A module, or a path after $(dirname "$0"), is beside the script.
        paths |= {f"{beside}/{word}" for word in words if word[:1] == "/" or word[-3:] == ".py"}
        found = sorted(filter(self._is_there, set(map(os.path.normpath, paths)) - self._seen))
        if len(found) <= _MOST_FILES:
            self._seen.update(found)
            self.files += found

    def _is_there(self, path: str) -> bool:
        """Whether it is a file, or the prefix of a database's files in another folder."""
        folder, name = os.path.split(path)
        if folder not in self._stems:
            is_other = folder != self._folder and os.access(folder, os.R_OK | os.X_OK)
            names = os.listdir(folder) if is_other and os.path.isdir(folder) else ()
            self._stems[folder] = {each.rpartition(".")[0] for each in names}
        return os.path.isfile(path) or (name in self._stems[folder] and not os.path.isdir(path))

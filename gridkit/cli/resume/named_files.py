"""The files that the words of a command in place name, and telling whether they have changed."""

from __future__ import annotations

import os
import re
import stat
import time
from bisect import bisect_left
from fnmatch import fnmatchcase
from functools import cache
from hashlib import sha256

from gridkit.base.wildcards import has_wildcards, matching_paths
from gridkit.classad import parse_ad, walk
from gridkit.cli.resume.scripts import APPENDED_TO, BETWEEN_WORDS, COMMAND_WORD, Scripts
from gridkit.jobs.placeholders import is_written_out, text_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from gridkit.classad import ClassAd
    from gridkit.jobs.job import Job
    from gridkit.jobs.plan import Plan

    # Size, mtime, ctime, a file's hash if it was taken, and its inode. None if there is nothing.
    Mark = list[Any] | None

GROUP = "\0"  # after a path that also stands for those with an extension more, or for its matches
INDIRECT = GROUP * 2  # the same, where only a script or a variable names the path
_SEVERAL = -1  # the size in the mark of a folder or a group

_WITH_WORDS = """Command Executable Arguments Prologue PrologueArguments Epilogue EpilogueArguments
    StdInput StdOutput StdError Environment""".split()  # noqa: SIM905
_LARGEST_HASHED = 4 << 20
_HASHED_IN_ALL = 64 << 20
_MOST_IN_A_FOLDER = 250_000  # one with more cannot be checked, so it counts as changed
_MOST_WITH_A_PREFIX = 100


class NamedPaths:
    """Finds what may be paths in a workunit's words, also inside `sh -c` and after `--in=`."""

    def __init__(self, plan: Plan, logs: set[str], first_line: str) -> None:
        self.folder: str = plan.job.directories[0]["path"]
        self._plan = plan
        self._logs = logs
        self._listing = cache(_listing)
        self._ad = parse_ad(plan.job.ad)
        is_plain = all(is_written_out(self._ad[name]) for name in _WITH_WORDS if name in self._ad)
        self._words = self._find_words(self._ad) if plan.uniform or is_plain else None
        self._first = (self._words or self._find_words(plan.ad(0, first_line)))[0]
        paths = [path.removesuffix(GROUP) for path in self._first if path not in logs]
        self.scripts = Scripts(self.folder, plan.job.variables, _texts_of(self._ad), paths)
        self._indirect = [path + INDIRECT for path in self.scripts.files]

    def of(self, index: int, line: str, row: Sequence[str]) -> list[str]:
        plan = self._plan
        common, own = self._words or self._find_words(plan.ad(index, line))
        values = plan.values(index, line) if plan.job.path_placeholders else row
        fill, folder = plan.placeholders.fill, self.folder
        filled = [fill(word, values) for word in own]
        paths = [word if word[:1] == "/" else f"{folder}/{word}" for word in filled]
        implied = [each for word, path in zip(filled, paths) for each in self._implied(word, path)]
        named = {*paths, *common} if implied else ()
        return [*common, *paths, *self._indirect, *(each for each in implied if each not in named)]

    def _implied(self, word: str, path: str) -> list[str]:
        """What a workunit's own word may stand for, if it is no file.

        That is a wildcard's matches, the files of a sample such as a.fa and a_R1.fq, or the paths
        in a value such as if=a.
        """
        folder, _, name = path.rpartition("/")
        names = self._listing(folder or "/")
        if not name or names[(at := bisect_left(names, name)) : at + 1] == [name]:
            return []
        found = [each for mark in "._" for each in _starting_with(names, name + mark)]
        paths = [f"{folder}/{each}" for each in found if len(found) <= _MOST_WITH_A_PREFIX]
        if len(parts := re.split(BETWEEN_WORDS, word)) > 1:
            inside = (os.path.join(self.folder, part) for part in parts if part.strip("./"))
            return [*paths, *filter(os.path.isfile, inside)]
        return [*paths, path + GROUP] if has_wildcards(word) else paths

    def mentions(self, pattern: str) -> bool:
        """Whether a script that all workunits name has such text."""
        for path in (*self._first, *self._indirect):
            path = path.rstrip(GROUP)
            if os.path.isfile(path) and os.access(path, os.R_OK) and not _is_special(path):
                with open(path, "rb") as file:
                    if re.search(pattern.encode(), file.read(1 << 20)):
                        return True
        return False

    def _find_words(self, ad: ClassAd) -> tuple[list[str], list[str]]:
        """The paths that are the same for all workunits, and the words with placeholders."""
        words: dict[str, None] = {}
        programs, search = [], self._plan.job.variables.get("PATH", os.defpath)
        for name in filter(ad.__contains__, _WITH_WORDS):
            for at, text in enumerate(filter(None, map(text_of, walk(ad[name])))):
                quoted = (a or b for a, b in re.findall(r"""'([^']+)'|"([^"]+)\"""", text))
                parts = [text, text.partition("=")[2], *quoted, *re.split(BETWEEN_WORDS, text)]
                parts += [part[2:] for part in parts if re.match(r"-\w.*[/.{]", part)]
                words.update(dict.fromkeys(part for part in parts if part and part[0] != "-"))
                written = re.findall(APPENDED_TO, text)
                self._logs.update(os.path.join(self.folder, each) + GROUP for each in written)
                if name in ("Command", "Executable") and not at:
                    programs.append(text)
                elif name == "Command" and " " in text:  # the commands of a shell's script
                    programs += re.findall(COMMAND_WORD, text)
        are_in = self._plan.placeholders.are_in
        common = [
            os.path.join(self.folder, os.path.expanduser(word)) + GROUP
            for word in words
            if not are_in(word) and word.strip("./") and ("/" in word or word not in programs)
        ]
        for program in dict.fromkeys(programs):
            found = (os.path.join(self.folder, each, program) for each in [*search.split(":"), ""])
            common += [*filter(os.path.isfile, found)][:1]
        return common, [word for word in words if are_in(word) and not re.search("[|;<>]", word)]


def outside_a_sandbox(job: Job, sent: Iterable[str]) -> list[str]:
    """The data that a sandboxed job's words and scripts name by absolute paths."""
    ads = map(parse_ad, [node["ad"] for node in job.nodes] or [job.ad])
    texts = list(dict.fromkeys(text for ad in ads for text in _texts_of(ad)))
    words = {os.path.basename(word) for text in texts for word in re.split(BETWEEN_WORDS, text)}
    scripts = [path for path in sent if path.rpartition("/")[2] in words]
    files = Scripts(os.devnull, job.passed_on, texts, scripts).files
    return [path + INDIRECT for path in files if not os.access(path, os.X_OK)]


def _texts_of(ad: ClassAd) -> list[str]:
    parts = (walk(ad[name]) for name in _WITH_WORDS if name in ad)
    return [text for part in parts for text in map(text_of, part) if text]


class Marker:
    """Takes the marks of paths. Small files are hashed, so that touching one changes nothing."""

    def __init__(self, own_folders: Sequence[str]) -> None:
        self._room = _HASHED_IN_ALL
        self._own = set(map(os.path.abspath, own_folders))  # gridkit's, which are no inputs
        self._streams = {(each.st_dev, each.st_ino) for each in map(os.fstat, (1, 2))}
        self._listing = cache(_listing)

    def mark(self, path: str, *, hashed: bool) -> Mark:
        is_group, path = path.endswith(GROUP), path.rstrip(GROUP)
        try:
            link = os.lstat(path)
            found = os.stat(path) if stat.S_ISLNK(link.st_mode) else link
        except (OSError, ValueError):
            return self._of_several(self._group(path)) if is_group else None
        if _is_special(path):
            return None
        if stat.S_ISDIR(found.st_mode):
            is_above = f"{os.getcwd()}/".startswith(os.path.join(os.path.realpath(path), ""))
            return None if is_above else self._of_several([path])
        if not stat.S_ISREG(found.st_mode) or (found.st_dev, found.st_ino) in self._streams:
            return None
        mark = [
            found.st_size,
            found.st_mtime_ns,
            max(found.st_ctime_ns, link.st_ctime_ns),
            "",
            found.st_ino,
        ]
        if hashed and found.st_size <= min(_LARGEST_HASHED, self._room):
            self._room -= found.st_size
            mark[3] = _hash_of(path, found.st_size)
        return mark

    def again(self, path: str, before: Mark) -> tuple[bool, Mark]:
        """Whether a path has changed since it had this mark, and its mark now."""
        now = self.mark(path, hashed=False)
        if not (before and now):
            return bool(before or now), now
        if _SEVERAL in (before[0], now[0]):
            return (before[0], before[3]) != (now[0], now[3]), now
        if now[:3] == before[:3] and before[4:] in ([], now[4:]):
            return False, before
        if before[3] and now[0] == before[0]:
            now[3] = _hash_of(path.rstrip(GROUP), now[0])
            return now[3] != before[3], now
        return True, now

    def changed_inside(self, path: str, since: int) -> list[str]:
        """The files of a folder or a group that have changed after that time."""
        path = path.rstrip(GROUP)
        found = self._walk(pending := [path] if os.path.isdir(path) else self._group(path))
        later = ((each, status) for each, status in found if status.st_ctime_ns > since)
        files = [each for each, status in later if not stat.S_ISDIR(status.st_mode)]
        return [path] if len(pending) > _MOST_IN_A_FOLDER else files

    def times_inside(self, path: str) -> dict[str, int]:
        """The mtime of a file, or of each file of a folder."""
        found = self._walk([path.rstrip(GROUP)])
        return {each: its.st_mtime_ns for each, its in found if not stat.S_ISDIR(its.st_mode)}

    def _group(self, path: str) -> list[str]:
        """What a wildcard matches, or the files of a database that is named by their prefix."""
        folder, name = os.path.split(path)
        start = re.split(r"[*?[\\]", name)[0]
        if not has_wildcards(path):
            names = _starting_with(self._listing(folder), f"{name}.")
        elif start and not has_wildcards(folder):  # each workunit may have such a pattern
            names = _starting_with(self._listing(folder), start)
            names = [each for each in names if fnmatchcase(each, name)]
        else:
            return sorted(matching_paths(path))
        return [f"{folder}/{each}" for each in names]

    def _of_several(self, pending: list[str]) -> Mark:
        if not pending:
            return None
        hashed, latest = sha256(), 0
        for path, found in self._walk(pending):
            latest = max(latest, found.st_ctime_ns)
            if not stat.S_ISDIR(found.st_mode):
                hashed.update(
                    ascii((path, found.st_size, found.st_ino, found.st_ctime_ns)).encode()
                )
        if len(pending) > _MOST_IN_A_FOLDER:
            return [_SEVERAL, 0, time.time_ns(), os.urandom(16).hex()]
        return [_SEVERAL, 0, latest, hashed.hexdigest()[:32]]

    def _walk(self, pending: list[str]) -> Iterator[tuple[str, os.stat_result]]:
        """It adds what folders hold to `pending`, and stops once that is too long."""
        entered = set()  # a link may lead back up
        for path in pending:
            if len(pending) > _MOST_IN_A_FOLDER:
                return
            try:
                found = os.stat(path)
            except OSError:
                continue
            identity = found.st_dev, found.st_ino
            if identity in self._streams:  # where gk-run's own output goes
                continue
            if not stat.S_ISDIR(found.st_mode):
                yield path, found
            elif os.path.normpath(path) not in self._own and identity not in entered:
                entered.add(identity)
                pending += [f"{path}/{name}" for name in _listing(path)]
                yield path, found


def is_several(mark: Mark) -> bool:
    return bool(mark and mark[0] == _SEVERAL)


def _is_special(path: str) -> bool:
    return path.startswith(("/dev/", "/proc/", "/sys/")) and not path.startswith("/dev/shm/")


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _starting_with(names: list[str], start: str) -> list[str]:
    return names[bisect_left(names, start) : bisect_left(names, start + "\U0010ffff")]


def _hash_of(path: str, size: int) -> str:
    """Empty if it cannot be read, or no longer has this size."""
    try:
        descriptor = os.open(path, os.O_RDONLY)  # a file object would double the cost
        try:
            data = os.read(descriptor, size + 1)
        finally:
            os.close(descriptor)
    except OSError:
        return ""
    return sha256(data).hexdigest()[:32] if len(data) == size else ""

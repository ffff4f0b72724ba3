"""The place that is this host. Only this module and the runner open files in a shared folder."""

from __future__ import annotations

import contextlib
import os
import pwd
import shutil
import stat
import sys

from gridkit.backends.batch import parcels
from gridkit.backends.batch.place import Place, Sighting, bundle_of_log
from gridkit.backends.batch.tree_stream import numbered, read_trees, write_trees
from gridkit.base.copying import same_contents
from gridkit.base.files import (
    has_less_room,
    list_folder,
    read_end_of,
    remove_file,
    remove_tree,
    sync_all,
)
from gridkit.base.unix.programs import SYSTEM_PATH, find_program, output_of
from gridkit.bundle.folder import extent_of, read_report
from gridkit.bundle.shared import RUNNER, WITHDRAWN, SharedFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence

    from gridkit.backends.batch.place import Orders, Progress, SharedPaths
    from gridkit.backends.batch.tree_stream import Piece
    from gridkit.bundle.records import Manifest, Report

_FULL_BELOW = 4 << 20


class ThisHost(Place):
    """`own` is the agent's folder, whose name tells its drafts from other agents'."""

    def __init__(self, own: str = "") -> None:
        self._any_draft = f"{os.path.basename(own)}."
        self._live_draft = f"{self._any_draft}{os.urandom(4).hex()}."

    def home(self) -> str:
        return os.path.expanduser("~")

    def python(self) -> str:
        return os.path.realpath(sys.executable)

    def find_command(self, name: str) -> str:
        found = find_program(name, os.environ.get("PATH", SYSTEM_PATH))
        return os.path.abspath(found) if found else ""

    def variables(self, names: Sequence[str]) -> dict[str, str]:
        return {name: os.environ[name] for name in names if os.environ.get(name)}

    def user(self) -> str:
        try:
            return pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            return str(os.getuid())

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        seconds: float,
        stdin: str = "",
        harmless: Sequence[int] = (),
    ) -> str:
        environment = {"PATH": SYSTEM_PATH, **variables}
        with contextlib.suppress(KeyError):  # the batch system will say what it thinks of that
            user = pwd.getpwuid(os.getuid())
            environment.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
        return output_of(command, environment, seconds, stdin, harmless)

    def prepare(self, paths: SharedPaths, *, create: bool = False) -> str:
        parts = (paths.bundles, paths.logs, paths.inputs, paths.runners, paths.drafts, paths.trash)
        try:
            if create:
                os.makedirs(paths.shared, 0o700, exist_ok=True)
            if trouble := _openness(paths.shared, stat.S_IWGRP | stat.S_IWOTH):
                return trouble
            for folder in (paths.root, *parts):
                if not os.path.isdir(folder):
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, 0o700)
            is_full = has_less_room(paths.root, _FULL_BELOW)
            return _openness(paths.root, 0o077) or (f"{paths.shared} is full" if is_full else "")
        except OSError as error:
            return f"{error.filename}: {error.strerror}"

    def listing(self, folder: str) -> list[str]:
        return list_folder(folder)

    def put(self, paths: SharedPaths, copies: Mapping[str, str], progress: Progress) -> None:
        self.put_stream(paths, [*copies], read_trees(numbered(copies.values())), progress)

    def put_stream(
        self, paths: SharedPaths, targets: Sequence[str], trees: Iterable[Piece], progress: Progress
    ) -> None:
        """Each tree is named by the position of its target; see `numbered`."""
        with self._draft(paths) as draft:
            # They are never checked again, so a power cut must not leave half.
            sync_all(made := write_trees(draft, trees, progress))
            present = set(made)
            moves = {f"{draft}/{at}": target for at, target in enumerate(targets)}
            moves = {source: target for source, target in moves.items() if source in present}
            for folder in set(map(os.path.dirname, moves.values())):
                os.makedirs(folder, exist_ok=True)
            for source, target in moves.items():
                if target.endswith("/"):
                    shutil.copystat(source, target)
                elif _is_other_version(source, target):
                    os.rename(source, target)
                else:
                    _rename_unless_there(source, target)
                progress()
            sync_all([target for target in moves.values() if target.endswith("/")])

    def create_bundles(
        self, paths: SharedPaths, manifests: Mapping[str, Manifest], progress: Progress
    ) -> None:
        with self._draft(paths) as draft:
            for number, (path, manifest) in enumerate(manifests.items()):
                progress()
                SharedFolder(f"{draft}/{number}").create(manifest)
                _rename_unless_there(f"{draft}/{number}", path)

    @contextlib.contextmanager
    def _draft(self, paths: SharedPaths) -> Iterator[str]:
        os.mkdir(draft := f"{paths.drafts}/{self._live_draft}{os.urandom(6).hex()}")
        try:
            yield draft
        finally:
            remove_tree(draft)

    def pack_bundle(self, path: str, runner: str) -> None:
        parcels.pack_bundle(path, runner)

    def visit(self, orders: Sequence[Orders], progress: Progress) -> list[Sighting]:
        return list(self._visit(orders, progress))

    def _visit(self, orders: Sequence[Orders], progress: Progress) -> Iterator[Sighting]:
        for each in orders:
            progress()
            bundle = SharedFolder(each.path)
            bundle.refresh()
            parcels.receive(each.path)  # before its claim is read
            exists = os.path.isdir(bundle.path)
            if each.cancel and not bundle.is_cancelled():
                bundle.cancel()
            elif each.recall and not bundle.is_recalled():
                bundle.recall()
            claimant = bundle.claimant()
            if each.withdraw and not claimant:
                # A claim that cannot be made is a runner's, even if it is not visible yet.
                is_ours = not exists or bundle.withdraw()
                claimant = WITHDRAWN if is_ours else bundle.claimant() or RUNNER
            yield Sighting(
                exists=exists,
                claimant=claimant,
                is_recalled=exists and bundle.is_recalled(),
                is_finished=bool(claimant) and bundle.is_finished(),
                started=bundle.started() if claimant else 0,
                current=bundle.current() if claimant else None,
                pulse=bundle.pulse() if claimant else 0,
                reports=[*map(os.path.basename, bundle.report_paths())] if claimant else [],
            )

    def pass_questions(self, bundle: str, names: Sequence[str]) -> dict[str, bytes]:
        return SharedFolder(bundle).questions.exchange(names)

    def report(
        self, bundle: str, serial: str, progress: Progress
    ) -> tuple[Report, dict[int, list[int]]]:
        report, extents = read_report(f"{bundle}/report.{serial}"), {}
        for outcome in report.outcomes:
            progress()
            extents[outcome.index] = extent_of(f"{bundle}/results/{outcome.index}")
        return report, extents

    def get(
        self, folder: str, names: Sequence[str], partial: str, progress: Progress
    ) -> Iterator[Piece]:
        return read_trees({name: f"{folder}/{name}" for name in names}, are_results=True)

    def end_of(self, path: str, most_bytes: int) -> str:
        return read_end_of(os.path.expanduser(path), most_bytes)

    def discard(self, paths: SharedPaths, doomed: Sequence[str], progress: Progress) -> None:
        for path in doomed:
            progress()
            with contextlib.suppress(FileNotFoundError):
                try:
                    os.rename(path, f"{paths.trash}/{os.urandom(6).hex()}")
                except OSError:  # on a full disk only removing works
                    remove_tree(path)

    def tidy(self, paths: SharedPaths) -> None:
        logs, bundles = list_folder(paths.logs), set(list_folder(paths.bundles))
        for name in logs:
            if (number := bundle_of_log(name)) and number not in bundles:
                remove_file(f"{paths.logs}/{name}")
        doomed = [f"{paths.trash}/{name}" for name in list_folder(paths.trash)]
        for name in list_folder(paths.drafts):
            if name.startswith(self._any_draft) and not name.startswith(self._live_draft):
                doomed.append(f"{paths.drafts}/{name}")
        for path in doomed:
            with contextlib.suppress(OSError):  # a node may still hold a file open in it
                remove_tree(path)


def _is_other_version(source: str, target: str) -> bool:
    """The same version must stay, since over NFS a node cannot read on in a replaced file."""
    try:
        old, new = os.lstat(target), os.lstat(source)
    except FileNotFoundError:
        return False
    if not (stat.S_ISREG(old.st_mode) and stat.S_ISREG(new.st_mode)):
        return False
    looks = {(each.st_size, each.st_mtime_ns, each.st_mode) for each in (old, new)}
    return len(looks) > 1 or not same_contents(source, target)


def _rename_unless_there(source: str, target: str) -> None:
    try:
        if not os.path.lexists(target):
            os.rename(source, target)
    except OSError:
        if not os.path.lexists(target):  # otherwise another agent was quicker
            raise


def _openness(folder: str, forbidden: int) -> str:
    found = os.stat(folder)
    if found.st_uid == os.geteuid() and not found.st_mode & forbidden:
        return ""
    return (
        f"{folder} is open to other accounts, who could change what the nodes run; "
        "it must belong to this one, with mode 700"
    )

"""A wave's start from the files that the last one kept, and its handover to the next."""

from __future__ import annotations

import os
import re

from gridkit.base.copying import copy_tree
from gridkit.base.files import is_plain_file, remove_tree, stamp_of
from gridkit.bundle.waves import HANDOVER, Handover, write_handover
from gridkit.node.sandbox.outputs import has_no_link_above, matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from gridkit.bundle.records import Task
    from gridkit.node.sandbox.inputs import Changes, Stamp
    from gridkit.node.sandbox.outputs import Outputs


class WaveFiles:
    """One wave's checkpoint. `before` has the OutputSandbox entries of the wave before."""

    def __init__(self, task: Task, before: Sequence[str]) -> None:
        self.before = before
        self.had: set[int] = set()  # the places of the entries that had files at the start
        self._task = task
        self._handover = Handover(**task.wave)
        self._checkpoint: dict[str, str] = {}  # sources by path
        self._parts = {self._handover.paths.get(name, name): name for name in self._handover.parts}
        self._part_stamps: dict[str, dict[str, Stamp]] = {}
        self._had_files: set[int] = set()  # of `had`, those with more than empty folders
        self._files: set[str] = set()  # those of the checkpoint, without its parts

    def inputs(self, sent: Mapping[str, str], carried: Mapping[str, str]) -> dict[str, str]:
        """The sources, by name, that the wave gets as inputs and need not hand on."""
        handover = self._handover
        at_top = carried.keys() - handover.paths.keys()
        parts = {name: carried[name] for name in at_top.intersection(handover.parts)}
        for name in carried.keys() - parts.keys():
            if (path := handover.paths.get(name, name)) not in handover.deleted:
                self._checkpoint[path] = carried[name]
        replaced = {*self._checkpoint, *handover.deleted}
        return {name: source for name, source in sent.items() if name not in replaced} | parts

    def restore(self) -> None:
        """Lay the checkpoint over the inputs."""
        for path in self._handover.deleted:
            remove_tree(path)
        for path, source in sorted(self._checkpoint.items()):
            remove_tree(path)
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            copy_tree(source, path)
        for path, mode in self._handover.modes.items():
            if os.path.isfile(path) and os.stat(path).st_nlink == 1:  # or it is a shared copy
                os.chmod(path, mode)
        for path, target in self._handover.links.items():
            if has_no_link_above(path):
                remove_tree(path)
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                os.symlink(target, path)
        for at, entry in enumerate(self.before):
            if at in self._task.named_outputs:
                paths = [entry] * os.path.exists(entry)
            else:
                paths = [path for path in matches(entry) if path in self._checkpoint]
            self.had.update([at] if paths else ())
            self._had_files.update([at] if _files_in(paths) else ())
        self._part_stamps = {path: _files_in([path]) for path in self._parts}
        self._files = set(_files_in(self._checkpoint.keys() - self._parts.keys()))

    def keep_changed_parts(self, outputs: Outputs, entries: Sequence[str]) -> None:
        """Keep the last wave's parts that have changed, under the names that they have."""
        outputs.reserve(self._handover.taken)
        named = set(map(os.path.normpath, entries))
        for path, name in self._parts.items():
            if os.path.exists(path) and (
                path in named or _files_in([path]) != self._part_stamps[path]
            ):
                outputs.keep_as(path, name)
            else:
                outputs.passed_over.add(path)

    def emptied(self, kept: Sequence[Sequence[str]]) -> list[int]:
        """The places of the entries that had files, and have none in their paths in `kept`."""
        return [at for at in self._had_files if not _files_in(kept[at])]

    def removed(self) -> list[str]:
        """The checkpoint's files that are gone, with no new one of the same name but for digits."""
        gone = sorted(path for path in self._files if not os.path.lexists(path))
        new = _files_in(os.listdir()).keys() - self._files if gone else ()
        successors = set(map(_without_digits, new))
        return [path for path in gone if _without_digits(path) not in successors]

    def hand_over(
        self,
        outputs: Outputs,
        parts: Sequence[str],
        changes: Changes,
        *,
        is_finished: bool | None = None,
    ) -> None:
        """Write the handover to the next wave. `parts` are relative paths.

        The last wave gives `is_finished`, and always writes one, since a resume may add waves.
        """
        names, task = outputs.names, self._task
        fetched = [each["name"] for each in task.transfers.get("fetches", ())]
        carried = set(map(os.path.basename, task.carried)) - self._handover.paths.keys()
        given = (*task.inputs, *task.carried[: task.from_script])
        sent = {*map(os.path.basename, given), *carried, *fetched}
        with_modes = [*changes.disturbed, *filter(is_plain_file, fetched)]
        gone = {*changes.deleted, *(name for name in sent if not os.path.lexists(name))}
        part_names = {names[path] for path in (*parts, *self._parts) if path in names}
        targets = {path: _lasting_target(path, outputs) for path in outputs.links}
        handover = Handover(
            paths={name: path for path, name in names.items() if name != path},
            parts=sorted(part_names),
            deleted=sorted(path for path in gone if path.partition("/")[0] in sent),
            modes={path: os.lstat(path).st_mode & 0o777 for path in with_modes},
            links={path: target for path, target in targets.items() if target},
            taken=sorted(part_names.union(self._handover.taken)),
        )
        if is_finished:
            handover.is_finished = True
        if is_finished is not None or any(vars(handover).values()):
            write_handover(outputs.path_for(HANDOVER), handover)


def _lasting_target(link: str, outputs: Outputs) -> str:
    """What a link is to hold in the next wave, or "" if that wave gets a copy of its file."""
    text, real = os.readlink(link), os.path.realpath(link)
    path = os.path.relpath(real)
    if path.partition("/")[0] == "..":
        return real if link in outputs.left_out and os.path.exists(real) else ""
    if not outputs.reaches_next_wave(path):
        return ""
    step = os.path.relpath(os.path.join(os.path.dirname(link), text))
    if os.path.isabs(text) or not outputs.reaches_next_wave(step):  # its folder has another name
        return os.path.relpath(real, os.path.dirname(link) or ".")
    return text


def _files_in(paths: Iterable[str]) -> dict[str, Stamp]:
    """The stamp of all but folders, at these paths and below."""
    files, pending = {}, list(filter(os.path.lexists, paths))
    for path in pending:
        if os.path.isdir(path) and not os.path.islink(path):
            pending += [f"{path}/{name}" for name in os.listdir(path)]
        else:
            files[path] = stamp_of(os.lstat(path))
    return files


def _without_digits(path: str) -> str:
    return re.sub(r"\d+", "", path)

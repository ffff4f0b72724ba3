"""A wave's start from the files that the last one kept, and its handover to the next."""

from __future__ import annotations

import os

from gridkit.base.copying import copy_tree
from gridkit.base.files import remove_tree
from gridkit.bundle.waves import HANDOVER, Handover, write_handover
from gridkit.node.sandbox.outputs import matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from gridkit.bundle.records import Task
    from gridkit.node.sandbox.outputs import Outputs


class WaveFiles:
    """One wave's checkpoint. `before` has the OutputSandbox entries of the wave before."""

    def __init__(self, task: Task, before: Sequence[str]) -> None:
        self.before = before
        self.had: set[int] = set()  # the places of the entries that had files at the start
        self._task = task
        self._handover = Handover(**task.wave)
        self._checkpoint: dict[str, str] = {}  # sources by path

    def inputs(self, sent: Mapping[str, str], carried: Mapping[str, str]) -> dict[str, str]:
        """The sources, by name, that the wave gets as inputs and need not hand on."""
        handover = self._handover
        at_top = carried.keys() - handover.paths.keys()
        parts = {name: carried[name] for name in at_top.intersection(handover.parts)}
        for name in carried.keys() - parts.keys():
            self._checkpoint[handover.paths.get(name, name)] = carried[name]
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
        for at, entry in enumerate(self.before):
            if at in self._task.named_outputs:
                self.had.update([at] if os.path.lexists(entry) else ())
            elif not self._checkpoint.keys().isdisjoint(matches(entry)):
                self.had.add(at)

    def hand_over(self, outputs: Outputs, parts: Sequence[str], deleted: Sequence[str]) -> None:
        """Write the handover to the next wave. `parts` and `deleted` are relative paths."""
        names, sent = outputs.names, {os.path.basename(path) for path in self._task.inputs}
        gone = {*deleted, *(name for name in sent if not os.path.lexists(name))}
        handover = Handover(
            paths={name: path for path, name in names.items() if name != path},
            parts=sorted({names[path] for path in parts if path in names}),
            deleted=sorted(path for path in gone if path.partition("/")[0] in sent),
        )
        if handover.paths or handover.parts or handover.deleted:
            write_handover(outputs.path_for(HANDOVER), handover)

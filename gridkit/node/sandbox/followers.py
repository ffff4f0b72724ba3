"""Going on from a workunit to the DAG node or wave that follows it, without the dispatcher."""

from __future__ import annotations

import os

from gridkit.base.copying import copy_tree
from gridkit.base.files import remove_tree
from gridkit.bundle.outputs import has_next_wave
from gridkit.bundle.records import DONE
from gridkit.bundle.waves import checkpoint_names, read_handover, wave_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gridkit.bundle.folder import BundleFolder
    from gridkit.bundle.records import Manifest, Outcome, Task


class Followers:
    """A follower reads links to the results before it, which the collector may move at any time."""

    def __init__(self, folder: BundleFolder, manifest: Manifest) -> None:
        self._folder = folder
        self._followers = manifest.followers
        self._shared = manifest.shared
        self._step = 0
        self._links = ""
        self._linked: list[str] = []

    def after(self, task: Task, outcome: Outcome) -> dict[str, Any] | None:
        """The fields of the next task, if one is to follow. It notes that in the outcome."""
        outcome.step, self._step = self._step, self._step + 1
        results = f"{self._folder.results}/{task.index}"
        if outcome.verdict != DONE or (task.in_waves and not has_next_wave(task, outcome)):
            return None
        if task.in_waves:
            outcome.ended_wave = int(task.variables["GRIDKIT_WAVE"])
            apart = f"{self._folder.results}/{outcome.results_name}"
            if os.path.exists(results):
                os.rename(results, apart)
            results = apart
        if outcome.step >= len(self._followers):
            return None
        try:
            fields = self._next_wave(task, results) if task.in_waves else self._next_node(results)
        except (OSError, ValueError):
            return None  # The dispatcher sends it, and names the fault if that lasts.
        outcome.is_followed = True
        return fields

    def _next_node(self, results: str) -> dict[str, Any]:
        fields = {**self._shared, **self._followers[self._step - 1]}
        linked = self._link(results, fields.pop("from_previous"))
        return {**fields, "carried": [*fields["carried"], *linked]}

    def _next_wave(self, task: Task, checkpoint: str) -> dict[str, Any]:
        known = task.variables
        wave = wave_variables(known["GRIDKIT_CONTINUITY_ID"], int(known["GRIDKIT_WAVE"]) + 1)
        return {
            **vars(task),
            "variables": {**known, **wave},
            "wave": vars(read_handover(checkpoint)),
            "carried": self._link(checkpoint, checkpoint_names(checkpoint)),
        }

    def _link(self, results: str, names: list[str]) -> list[str]:
        for path in self._linked:
            remove_tree(path)
        # It has a new name at each step, since inputs are known by their paths.
        before, self._links = self._links, f"{self._folder.path}/previous.{self._step}"
        if before:
            os.rename(before, self._links)
        else:
            os.mkdir(self._links)
        self._linked = [f"{self._links}/{name}" for name in names]
        for name, link in zip(names, self._linked):
            if os.path.lexists(f"{results}/{name}"):
                copy_tree(f"{results}/{name}", link, hard_link=True, may_vanish=False)
        return self._linked

"""The runner: a process of its own that works through one bundle and reports as it goes."""

from __future__ import annotations

import json
import os
import sys
import time

from gridkit.base.errors import EXIT_BAD_INPUT, EXIT_OK, NO_ROOM
from gridkit.base.files import remove_tree
from gridkit.bundle.folder import BundleFolder
from gridkit.bundle.in_place import NOT_ITS_FOLDER
from gridkit.bundle.records import NO_CLIENT, SPOILED, Manifest, Task
from gridkit.node.features.folder import FeatureFolder
from gridkit.node.runner.attempt import Attempt
from gridkit.node.runner.bounds import Bounds
from gridkit.node.runner.children import TICK, Children
from gridkit.node.runner.limits import seconds_needed
from gridkit.node.runner.state import RunnerState
from gridkit.node.sandbox.followers import Followers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any


_LEAST_HOLD = 10.0


def scratch_folder(bundle: BundleFolder, scratch_root: str) -> str:
    """Where the bundle's workunits have their scratch folders."""
    if not scratch_root:
        return f"{bundle.path}/scratch"
    import zlib

    site = zlib.crc32(os.fsencode(bundle.path))
    return f"{scratch_root}/gridkit-{os.path.basename(bundle.path)}-{site:08x}"


class Runner(RunnerState):
    """Starts one attempt after another, while there is time and room."""

    def __init__(self, folder: BundleFolder, manifest: Manifest) -> None:
        super().__init__(folder, manifest, scratch_folder(folder, manifest.scratch_root))
        self._bounds = Bounds(folder, manifest)
        self._followers = Followers(folder, manifest) if manifest.followers else None

    def run(self) -> None:
        self._when_there_is_room(self._write_broker_info)
        if not self.IS_BATCH_JOB:  # which must not keep a node for nothing
            self._hold_while_time_is_short()
        while True:
            self._refill()
            if self.started or self.folder.is_recalled():
                self.tick()
            while self._waiting and self.disks.is_low():
                self.children.pause()
                self.tick()
            expires = self.manifest.expires
            is_expired = expires and expires < time.time()
            if is_expired or self._is_time_short() or not self._bounds.has_room():
                self._hand_back()
            if self._waiting and self._cannot_confine(
                {**self.manifest.shared, **self._waiting[-1]}
            ):
                self.folder.note_no_landlock()
                self._hand_back()
            if not self._waiting:
                break
            self._run_next()
        self.space.close(keep_copies=not self.IS_BATCH_JOB)
        self._when_there_is_room(self._publish)
        if self.storage:
            self.storage.close(is_batch_job=self.IS_BATCH_JOB, in_haste=self.children.told_to_stop)

    def release(self) -> bool:
        """After `run`, close what is open. Returns whether the process is fit for another."""
        self.folder.close_count()
        self.captures.close()
        self.children.close()
        return not (self.children.told_to_stop or self.children.has_survivors or self.storage)

    def _refill(self) -> None:
        """For a runner that is given its workunits one at a time."""

    def _run_next(self) -> None:
        task = Task(**{**self.manifest.shared, **self._waiting.pop()})
        self.started += 1
        self.folder.count_start(self.started)
        if self.manifest.members:
            if self.folder.is_recalled():  # A cancel that has missed this start is another job's.
                self._report.returned.append(task.index)
                self._hand_back()
                return
            self._turn_to_member(task.index)
        if self.manifest.members or self._followers:
            self.children.forget_programs()
        if self.manifest.members or (self._followers and task.in_waves):
            # Replacing a file makes ext4 write it out, and nobody reads this one just now.
            self._features.update({"job_id": None})
            self._shown = None
        if time.monotonic() > self._memory_kills_at + TICK:
            self.count_memory_kills()  # those from before are not this workunit's
        while not (outcome := self._bounds.refusal(task)):
            if not os.path.isdir(self._features.path):
                self._make_scratch()
            attempt = Attempt(self, task)
            outcome = self._bounds.judge(task, attempt.run())
            if not attempt.saw_changed_input:
                break
            remove_tree(f"{self.folder.results}/{task.index}")  # now it gets a copy of its own
        if self.storage:
            self.storage.note_outcome(outcome)
        self._node_limits.annotate(outcome)
        self._report.outcomes.append(outcome)
        if self._followers and (follower := self._followers.after(task, outcome)):
            outcome.is_followed = self.folder.log_step(outcome)
            self._waiting += [follower] * outcome.is_followed
            self._follow_orders()  # no tick has seen it waiting
        self._longest = max(self._longest, outcome.seconds)
        # A batch system says that it killed for want of memory only once the job has ended.
        killed = self.IS_BATCH_JOB and outcome.was_ended_from_outside
        children = self.children
        spares_the_rest = outcome.verdict == SPOILED or outcome.cause == NOT_ITS_FOLDER
        spares_the_rest |= outcome.cause.startswith(NO_CLIENT)
        if spares_the_rest or killed or children.told_to_stop or children.has_survivors:
            self._hand_back()

    def _cannot_confine(self, fields: Mapping[str, Any]) -> bool:
        if "grants" not in fields or self.manifest.launcher:
            return False
        from gridkit.base.unix.landlock import abi

        return not abi()

    def _is_time_short(self) -> bool:
        """Whether a limit from outside would cut off the next workunit."""
        if not self._waiting:
            return False
        deadline = self._waiting[-1].get("deadline") or self.manifest.shared.get("deadline", 0)
        needed = seconds_needed(self._longest, deadline)
        return self._node_limits.has_less_than(needed)

    def _hold_while_time_is_short(self) -> None:
        """Wait before handing a bundle back, or it would return here at once."""
        self._give_up_at = time.monotonic() + max(_LEAST_HOLD, self.manifest.patience)
        while self._is_time_short():
            self.children.pause()
            self.tick()
        self._give_up_at = time.monotonic() + self.manifest.patience

    def _make_scratch(self) -> None:
        try:
            self.space.make()
            self._features = FeatureFolder(self._features.path)
            os.mkdir(self._features.path)
        except OSError:
            pass  # The attempt then fails, and its outcome says so.

    def _write_broker_info(self) -> None:
        if self.broker_info:
            with open(self.broker_info, "w", encoding="utf-8") as file:
                file.write(self.manifest.broker_info)

    def _when_there_is_room(self, write: Callable[[], None]) -> None:
        when_there_is_room(write, self.folder, self.children)


def when_there_is_room(write: Callable[[], None], folder: BundleFolder, children: Children) -> None:
    while True:
        try:
            return write()
        except OSError as error:
            if children.told_to_stop or folder.is_cancelled() or error.errno not in NO_ROOM:
                raise
            children.pause()


def main(argv: list[str]) -> int:
    """`python -m gridkit.node.runner.runner BUNDLE` runs one by hand."""
    if len(argv) != 1 or argv[0].startswith("-"):
        print("usage: python -m gridkit.node.runner.runner BUNDLE", file=sys.stderr)
        return EXIT_BAD_INPUT
    try:
        folder = BundleFolder(os.path.abspath(argv[0]))
        Runner(folder, folder.manifest()).run()
    except (OSError, json.JSONDecodeError) as error:
        print(f"gridkit runner: {argv[0]}: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    return EXIT_OK


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

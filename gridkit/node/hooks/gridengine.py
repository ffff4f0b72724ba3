"""Grid Engine: prolog and epilog as root. The argument is the process id of their sge_shepherd.

They are started in the job's environment, which its user controls. So all comes from the shepherd:
its current directory is the job's spool folder, and its environment is sge_execd's.
"""

from __future__ import annotations

import os
import re

from gridkit.base.errors import BadInput
from gridkit.node import system, usage
from gridkit.node.hooks.hook import Hook, clock_seconds, least, scaled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from gridkit.node.features.job import Allocation

_PASSED_ON = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT", "LD_LIBRARY_PATH")


class GridEngineHook(Hook):
    def job_id(self) -> str:
        config = self._config()
        return config["job_id"] + (
            "" if config["ja_task_id"] == "0" else f".{config['ja_task_id']}"
        )

    def describe(self, job: Allocation) -> None:
        config = self._config()
        job.cores = slots = int(config.get("host_slots", 0)) or 1

        def times(limit: str) -> int:
            return 1 if config.get(f"{limit}_is_consumable_job") == "1" else slots

        # A soft limit is a signal, which ends any job that does not expect it.
        job.cpu = least(*(scaled(seconds(config.get(k)), times(k)) for k in ("h_cpu", "s_cpu")))
        job.memory = scaled(size(config.get("h_rss")), times("h_rss"))
        listed = system.pairs(self._ask("qstat", "-j", config["job_id"]), ":")
        asked = system.pairs(listed.get("hard resource_list", "").replace(",", "\n"))
        instance = f"{config.get('queue')}@{config.get('host')}"
        queue = system.pairs(self._ask("qconf", "-sq", instance), " ")
        job.wall = least(
            *(seconds(each.get(k)) for each in (asked, queue) for k in ("h_rt", "s_rt"))
        )

    def hand_over(self, variables: Mapping[str, str]) -> None:
        path = f"/proc/{self._shepherd()}/cwd/environment"
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW), "w") as file:
            file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def _shepherd(self) -> int:
        return int(self.argument(0, "the shepherd's process id"))

    def _config(self) -> dict[str, str]:
        config = system.pairs(system.text_of(f"/proc/{self._shepherd()}/cwd/config"))
        if not {"job_id", "ja_task_id"} <= config.keys():
            raise BadInput(f"process {self._shepherd()} is not a job's sge_shepherd")
        return config

    def _ask(self, *command: str) -> str:
        lines = b"\n".join(usage.starting_environment(self._shepherd()))
        known = system.pairs(os.fsdecode(lines))
        programs = os.path.dirname(os.readlink(f"/proc/{self._shepherd()}/exe"))
        variables = {name: known[name] for name in _PASSED_ON if name in known}
        return self.ask(*command, PATH=f"{self.settings.path}:{programs}", **variables)


def seconds(text: str | None) -> float | None:
    return None if not text or text.upper() == "INFINITY" else clock_seconds(text)


def size(text: str | None) -> float | None:
    """Parse a size. Small letters are powers of 1000, and capitals of 1024."""
    if not text or text.upper() == "INFINITY":
        return None
    found = re.fullmatch(r"([\d.]+)([kmgtKMGT]?)", text)
    if not found:
        raise ValueError(f"{text!r} is not a size")
    base = 1024.0 if found[2].isupper() else 1000.0
    return float(float(found[1]) * base ** " kmgt".index(found[2].lower() or " "))


HOOK = GridEngineHook

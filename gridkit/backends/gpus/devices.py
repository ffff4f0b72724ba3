"""Which GPUs a CE may hand out on this host, and the variables that keep a program to some."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time

from gridkit.backends.interface import Option
from gridkit.base.errors import printable
from gridkit.base.files import read_file, write_atomically
from gridkit.base.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
NO_GPUS = dict.fromkeys((CUDA, HIP, ROCR), "")

_ID = r"0|[1-9][0-9]{0,3}|(GPU|MIG)-[-/0-9A-Za-z]{1,64}"
_MOST = 1024
_LISTING_SECONDS = 15  # without persistence mode, the driver starts each card first
_LISTING_LASTS = 3600
_FAILURE_LASTS = 300


class GpuPool(Record):
    """The GPUs that a CE hands out."""

    variable: str = CUDA  # the one in which the ids count
    ids: Mapping[str, str] = {}  # by UUID where that is known, since ids differ between CEs

    def variables(self, keys: Sequence[str]) -> dict[str, str]:
        """Those that keep a program to some of the pool's GPUs."""
        ids = ",".join(self.ids[key] for key in keys)
        if self.variable == ROCR:  # HIP counts within what ROCr shows
            within = ",".join(map(str, range(len(keys))))
            return {ROCR: ids, HIP: within, CUDA: within}
        # CUDA's own order is the fastest first, and nvidia-smi's is that of the bus.
        return {CUDA: ids, self.variable: ids, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _is_id(text: str) -> bool:
    import re

    return bool(re.fullmatch(_ID, text))


def _count_or_ids(text: str) -> int | list[str]:
    if text.isascii() and text.isdecimal() and int(text) <= _MOST:
        return int(text)
    ids = text.removesuffix(",").split(",")
    if text.isdecimal() or not all(map(_is_id, ids)):
        raise ValueError(f"{printable(text)} is neither a count up to {_MOST} nor ids such as 0,2")
    if len(set(ids)) < len(ids):
        raise ValueError(f"{text} names a GPU twice")
    return ids


GPUS = Option(
    name="gpus",
    metavar="N|ID,...",
    convert=_count_or_ids,
    help="the GPUs to hand out (those found)",
)


def count_of(option: int | Sequence[str] | None, found: int) -> int:
    return found if option is None else option if isinstance(option, int) else len(option)


def pool_of(
    option: int | Sequence[str] | None, variables: Mapping[str, str], listed: Mapping[str, str]
) -> GpuPool:
    """The CE's --gpus, or else what the variables allow, or else what nvidia-smi has `listed`."""
    if sys.platform != "linux":
        return GpuPool()
    # Slurm sets all three, whatever the make.
    sources = (CUDA,) if listed else (ROCR, CUDA, HIP)
    variable = next((name for name in sources if name in variables), CUDA)
    ids = list(listed.values())
    if variable in variables:
        ids = _visible(variables[variable])
    if isinstance(option, int):
        spare = (str(number) for number in range(option + len(ids)) if str(number) not in ids)
        ids = [*ids, *spare][:option]
    elif option is not None:
        ids = list(option)
    return GpuPool(variable=variable, ids={_key(each, listed): each for each in ids})


def _visible(text: str) -> list[str]:
    """As in CUDA, the list ends at the first id that is not valid, such as -1 or NoDevFiles."""
    from itertools import takewhile

    return list(takewhile(_is_id, map(str.strip, text.split(",")))) if text else []


def _key(name: str, listed: Mapping[str, str]) -> str:
    """A GPU's UUID, from its index or from the start of the UUID."""
    return next((uuid for uuid in listed if name == listed[uuid] or uuid.startswith(name)), name)


def parse_listing(text: str) -> dict[str, str]:
    """Each device's id by its UUID, from `nvidia-smi -L`. A MIG card counts as its parts."""
    import re

    listed: dict[str, str] = {}
    card = ""
    for line in text.splitlines():
        if found := re.fullmatch(r"GPU ([0-9]+): .*\(UUID: (GPU-[^\s)]+)\)\s*", line):
            card = found[2]
            listed[card] = found[1]
        elif found := re.fullmatch(r"\s+MIG .*\(UUID: (MIG-[^\s)]+)\)\s*", line):
            listed.pop(card, None)
            listed[found[1]] = found[1]
    return listed


def listed_gpus(folder: str) -> dict[str, str]:
    """What nvidia-smi lists. Its answer is kept in `folder`, since it can take seconds."""
    from gridkit.base.unix.programs import SYSTEM_PATH, ProgramFailed, find_program, output_of

    program = find_program("nvidia-smi", f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")
    if not program:
        return {}
    from gridkit.node.system import boot_id

    # In a batch allocation it lists only the allocation's.
    path, asker = f"{folder}/gpus", [boot_id(), program, os.environ.get(CUDA)]
    listed: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError):
        asked_by, until, kept = json.loads(read_file(path))
        listed = kept if asked_by == asker else {}
        if asked_by == asker and time.time() < until:
            return listed
    try:
        listed = parse_listing(output_of([program, "-L"], os.environ, _LISTING_SECONDS))
        until = time.time() + _LISTING_LASTS
    except ProgramFailed:  # The last answer stands, so that a held GPU keeps its name.
        until = time.time() + _FAILURE_LASTS
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        write_atomically(path, json.dumps([asker, until, listed]).encode(), durable=False)
    return listed


def why_too_few(wanted: int, present: int) -> str:
    """A CE's refusal of a workunit that wants more GPUs than it has; empty if it has enough."""
    if wanted <= present:
        return ""
    has = f"{present or 'no'} GPU{'s' * (present > 1)}"
    return f"it has {has}, and RequestGPUs is {wanted}"

"""Dividing a batch job's GPUs among its lanes."""

from __future__ import annotations

import os

from gridkit.bundle.records import GPU_VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_NO_LISTS = ("CUDA_DEVICE_ORDER", "ONEAPI_DEVICE_SELECTOR")
_NO_DEVICES = ("", "-1", "10000", "NoDevFiles", "none", "void", "all")  # 10000 is HTCondor's
_NVIDIA, _AMD = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_COUNT_WITHIN_AMD = (_NVIDIA, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_AMD_DRIVER = "/dev/kfd"


def _named(environment: Mapping[str, str]) -> dict[str, list[str]]:
    return {
        name: environment[name].split(",")
        for name in GPU_VARIABLES
        if name not in _NO_LISTS and environment.get(name, "") not in _NO_DEVICES
    }


def count_gpus(environment: Mapping[str, str]) -> int:
    """How many devices the batch system has named as the job's."""
    return min(map(len, _named(environment).values()), default=0)


def gpu_variables(
    environment: Mapping[str, str], each: int, lane: int, lanes: int
) -> dict[str, str]:
    """The variables to change, for a lane whose workunits need `each` GPUs."""
    named = _named(environment)
    if not each and (lanes > 1 or not named):
        return dict.fromkeys((_NVIDIA, _AMD, *(named.keys() - {"ZE_AFFINITY_MASK"})), "")
    if not each or count_gpus(environment) <= each:
        return {}
    own = {name: ids[lane * each : (lane + 1) * each] for name, ids in named.items()}
    if _AMD in own and os.path.exists(_AMD_DRIVER):
        own.update({name: [*map(str, range(each))] for name in own.keys() & _COUNT_WITHIN_AMD})
    return {name: ",".join(ids) for name, ids in own.items()}

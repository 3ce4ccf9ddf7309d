"""What Ray Data needs from the world."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

from ray.core.generated import node_manager_pb2

from fakecluster.rayside import versions
from fakecluster.rayside.libraries.seams import Seams
from fakecluster.rayside.stand_ins import do_nothing, refusing
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


def _report_no_spilling(_: Host, patches: Patches, module: ModuleType) -> None:
    patches.attribute(module, "get_state_from_address", do_nothing)
    patches.attribute(module, "get_memory_info_reply", _empty_memory_report)


def _empty_memory_report(_: object) -> object:
    return node_manager_pb2.FormatGlobalMemoryInfoReply()


def _measure_no_memory(_: Host, patches: Patches, module: ModuleType) -> None:
    """As on macOS. Each task would start a thread that measures the whole simulation."""
    profiler = require(module, "MemoryProfiler")
    patches.attribute(profiler, "_can_estimate_uss", staticmethod(lambda: False))


def _forget_cached_answers(host: Host, _: Patches, module: ModuleType) -> None:
    """The clock starts again in each simulation, so an old answer would never expire."""
    for function in vars(module).values():
        if cache := getattr(function, "_cache", None):
            cache.clear()
        if cache is not None:
            host.on_stop.append(cache.clear)


def _order_tasks(_: Host, patches: Patches, module: ModuleType) -> None:
    patches.attribute(require(module, "OpTask"), "__hash__", lambda task: task.task_index())


def _refuse_disk_shuffle(_: Host, patches: Patches, module: ModuleType) -> None:
    for value in vars(module).values():
        if isinstance(value, type) and value.__module__ == module.__name__:
            patches.attribute(value, "__init__", refusing("Ray Data's disk shuffle"))


_EXECUTION = "ray.data._internal.execution"
SEAMS: Seams = {
    versions.data_spill_reporter(): _report_no_spilling,
    "ray.data._internal.util": _measure_no_memory,
    "ray.data._internal.utils.cached_ray_internals": _forget_cached_answers,
    f"{_EXECUTION}.interfaces.physical_operator": _order_tasks,
    f"{_EXECUTION}.operators.shuffle_operators.disk_shuffle_reduce_operator": _refuse_disk_shuffle,
}

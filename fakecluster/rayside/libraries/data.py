"""What Ray Data needs from the world."""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ray.core.generated import node_manager_pb2

from fakecluster.rayside import versions
from fakecluster.rayside.libraries.leftovers import OpenIterators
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


def _close_iterators_with_cluster(host: Host, patches: Patches, module: ModuleType) -> None:
    iterable, iterators = require(module, "_IterableFromIterator"), OpenIterators(host)
    real_iter = iterable.__iter__
    patches.attribute(iterable, "__iter__", lambda each: iterators.watch(real_iter(each)))
    host.on_stop.append(iterators.close_all)


def _end_executors_with_cluster(host: Host, patches: Patches, module: ModuleType) -> None:
    """Ray shuts an executor down when it is collected, and cancels its tasks in any cluster."""
    executor = require(module, "StreamingExecutor")
    real_execute = executor.execute
    started: weakref.WeakSet[Any] = weakref.WeakSet()

    def execute(each: Any, *args: Any, **kwargs: Any) -> Any:
        started.add(each)
        return real_execute(each, *args, **kwargs)

    def end_all() -> None:
        for each in list(started):
            each.shutdown = do_nothing
        started.clear()

    patches.attribute(executor, "execute", execute)
    host.on_stop.insert(0, end_all)  # before the iterators are closed


def _refuse_disk_shuffle(_: Host, patches: Patches, module: ModuleType) -> None:
    for value in vars(module).values():
        if isinstance(value, type) and value.__module__ == module.__name__:
            patches.attribute(value, "__init__", refusing("Ray Data's disk shuffle"))


_EXECUTION = "ray.data._internal.execution"
SEAMS: Seams = {
    versions.data_spill_reporter(): _report_no_spilling,
    "ray.data.iterator": _close_iterators_with_cluster,
    f"{_EXECUTION}.streaming_executor": _end_executors_with_cluster,
    "ray.data._internal.util": _measure_no_memory,
    "ray.data._internal.utils.cached_ray_internals": _forget_cached_answers,
    f"{_EXECUTION}.interfaces.physical_operator": _order_tasks,
    f"{_EXECUTION}.operators.shuffle_operators.disk_shuffle_reduce_operator": _refuse_disk_shuffle,
}

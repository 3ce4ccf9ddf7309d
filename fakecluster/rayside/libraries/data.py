"""What Ray Data needs from the world."""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.core import memory_reports
from fakecluster.rayside.libraries.leftovers import OpenIterators
from fakecluster.rayside.stand_ins import RayPatchTable, do_nothing

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_EXECUTION = "ray.data._internal.execution"
_SHUFFLES = f"{_EXECUTION}.operators.shuffle_operators"
_DISK_SHUFFLE = "Ray Data's disk shuffle"
_NO_RAYLET = "Data would look for a raylet, to ask how much has spilled."
PATCHES = RayPatchTable()
PATCHES.silence("ray.data.dataset:get_state_from_address", _NO_RAYLET, since=(2, 57))
PATCHES.silence("ray.data._internal.plan:get_state_from_address", _NO_RAYLET, before=(2, 57))
PATCHES.refuse(
    f"{_SHUFFLES}.external_shuffle_reduce_operator:ExternalHashShuffleReduceOp.__init__",
    _DISK_SHUFFLE,
    since=(2, 59),
    before=(2, 60),
)
PATCHES.refuse(
    f"{_SHUFFLES}.disk_shuffle_reduce_operator:DiskHashShuffleReduceOp.__init__",
    _DISK_SHUFFLE,
    since=(2, 60),
)
PATCHES.refuse(
    f"{_SHUFFLES}.disk_shuffle_reduce_operator:DiskHashShuffleRegroupOp.__init__",
    _DISK_SHUFFLE,
    since=(2, 61),
)
PATCHES.value(
    "ray.data._internal.util:MemoryProfiler._can_estimate_uss",
    staticmethod(lambda: False),
    "Each task would start a thread that measures the whole simulation. On macOS none does.",
)


@PATCHES.function("ray.data.dataset:get_memory_info_reply", since=(2, 57))
@PATCHES.function("ray.data._internal.plan:get_memory_info_reply", before=(2, 57))
def _memory_report(_: object, *, host: Host) -> object:
    """Report what has spilled without gRPC, which Data does not otherwise need."""
    return memory_reports.cluster_reply(host.running_session())


@PATCHES.on_import("ray.data._internal.utils.cached_ray_internals", since=(2, 60))
def _forget_cached_answers(*, host: Host, original: ModuleType) -> None:
    """Empty Data's timed caches with each cluster. The clock starts again, so none would expire."""
    for function in vars(original).values():
        if (cache := getattr(function, "_cache", None)) is not None:
            cache.clear()
            host.on_stop.append(cache.clear)


@PATCHES.function(f"{_EXECUTION}.interfaces.physical_operator:OpTask.__hash__")
def _hash_task(task: Any) -> Any:
    """Hash a task by its index, so that a set of tasks has the same order in every run."""
    return task.task_index()


@PATCHES.computed("ray.data.iterator:_IterableFromIterator.__iter__")
def _close_iterators_with_cluster(*, host: Host, original: Any) -> object:
    """Close unfinished iterators when their cluster ends, and not during a later test."""
    iterators = OpenIterators(host)
    host.on_stop.append(iterators.close_all)
    return lambda iterable: iterators.watch(original(iterable))


@PATCHES.computed(f"{_EXECUTION}.streaming_executor:StreamingExecutor.execute")
def _end_executors_with_cluster(*, host: Host, original: Any) -> object:
    """Disarm a cluster's executors when it ends. Collected later, they would cancel other tasks."""
    started: weakref.WeakSet[Any] = weakref.WeakSet()

    def execute(executor: Any, *args: Any, **kwargs: Any) -> Any:
        started.add(executor)
        return original(executor, *args, **kwargs)

    def end_all() -> None:
        for executor in list(started):
            executor.shutdown = do_nothing
        started.clear()

    host.on_stop.insert(0, end_all)  # before the iterators are closed
    return execute

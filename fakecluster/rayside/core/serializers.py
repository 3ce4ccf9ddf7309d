"""What `ray.util.register_serializer` registers holds in one process. Ray's own hold in all."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray._private import serialization
from ray.cloudpickle import CloudPickler, cloudpickle

from fakecluster.rayside.process_switch import ProcessSwitch
from fakecluster.sim.patching import locks
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

PATCHES = PatchTable()
_Reducers = dict[type, Any]
_tables: list[_Reducers] = CloudPickler.dispatch.maps  # Ray writes to the first


class _OwnReducers:
    def __init__(self, common: _Reducers, table: _Reducers) -> None:
        self._common, self._table = common, table
        self._common_count = 0

    def enter(self) -> None:
        _tables[0] = self._table
        if self._common_count != len(self._common):
            self._table.update(list(self._common.items())[self._common_count :])
            self._common_count = len(self._common)

    def leave(self) -> None:
        pass


def install(switch: ProcessSwitch, patches: Patches) -> None:
    common: _Reducers = {}
    builtin = {k: v for k, v in _tables[0].items() if v.__module__ == cloudpickle.__name__}
    running = switch.add(
        _OwnReducers(common, _tables[0]), lambda _: _OwnReducers(common, dict(builtin))
    )

    @contextlib.contextmanager
    def for_all_processes() -> Iterator[None]:
        outer, _tables[0] = _tables[0], common
        try:
            yield
        finally:
            if outer is not common:
                running().enter()

    PATCHES.apply(patches, for_all_processes=for_all_processes)


@PATCHES.function(
    "ray._private.serialization:SerializationContext._register_cloudpickle_serializer",
    "ray.util.serialization:StandaloneSerializationContext._register_cloudpickle_serializer",
)
def _for_both_locks(context: Any, cls: type, *args: Any, original: Any, **kwargs: Any) -> None:
    """Serve registers a serializer for the type of `threading.Lock()`, and we have two."""
    for kind in next((pair for pair in locks.KINDS if cls in pair), (cls,)):
        original(context, kind, *args, **kwargs)


@PATCHES.function("ray._private.arrow_serialization:_register_custom_datasets_serializers")
def _wait_for_arrow(
    context: Any, *, original: Any, patches: Patches, for_all_processes: Any
) -> None:
    """Ray imports Arrow to register its serializers, which takes a tenth of a short run."""
    patches.imports.when_imported("pyarrow", lambda _: for_all_processes()(original)(context))


@PATCHES.computed("ray._private.worker:Worker.get_serialization_context")
def _one_context(*, for_all_processes: Any) -> Callable[[object], object]:
    """All simulated processes share one: each new one would take over pickle's reducers."""
    with for_all_processes():
        context = serialization.SerializationContext(ray._private.worker.global_worker)
    return lambda _: context

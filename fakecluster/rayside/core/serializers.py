"""What `ray.util.register_serializer` registers holds in one process. Ray's own hold in all."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray._private import arrow_serialization, serialization
from ray.cloudpickle import CloudPickler, cloudpickle

from fakecluster.rayside.guard.fakecluster_imports import when_imported
from fakecluster.rayside.process_switch import ProcessSwitch
from fakecluster.sim.patching import locks
from fakecluster.sim.patching.undo import Patches, require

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
    name = "_register_cloudpickle_serializer"
    standalone = ray.util.serialization.StandaloneSerializationContext
    for kind in (serialization.SerializationContext, standalone):
        patches.attribute(kind, name, _for_both_kinds_of_lock(getattr(kind, name)))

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

    name = "_register_custom_datasets_serializers"
    register_for_arrow = for_all_processes()(require(arrow_serialization, name))

    def wait_for_arrow(context: Any) -> None:
        """Ray imports it to register its serializers, which takes a tenth of a short run."""
        patches.callback(when_imported("pyarrow", lambda _: register_for_arrow(context)))

    # One context for all simulated processes: each new one would take over pickle's reducers.
    patches.attribute(arrow_serialization, name, wait_for_arrow)
    with for_all_processes():
        context = serialization.SerializationContext(ray._private.worker.global_worker)
    patches.attribute(ray._private.worker.Worker, "get_serialization_context", lambda _: context)


def _for_both_kinds_of_lock(register: Callable[..., None]) -> Callable[..., None]:
    """Serve registers a serializer for the type of `threading.Lock()`, and we have two."""

    def register_both(context: Any, cls: type, *args: Any, **kwargs: Any) -> None:
        for kind in next((pair for pair in locks.KINDS if cls in pair), (cls,)):
            register(context, kind, *args, **kwargs)

    return register_both

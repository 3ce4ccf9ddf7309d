"""Gives each simulated process its own copy of the globals that a real one has to itself."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ray
from ray._private import state, worker
from ray._private.function_manager import FunctionActorManager
from ray.cloudpickle import cloudpickle
from ray.experimental import internal_kv

from fakecluster.sim.patching import environment
from fakecluster.sim.runtime.processes import Process

Streams = tuple[Any, Any]  # stdout and stderr


@dataclass
class _RayGlobals:
    worker: dict[str, Any]
    state: dict[str, Any]
    # cloudpickle rebuilds a class only once in a process, and hands out that copy ever after.
    classes: Any = field(default_factory=weakref.WeakValueDictionary)
    node: Any = None
    kv: tuple[Any, bool] = (None, False)
    given: Streams = (None, None)  # the streams that it was last started with
    redirection: tuple[Any, Any] | None = None  # stdout and stderr, before it and after


class ProcessSwitch:
    """Swaps the globals whenever the baton passes to a strand of another process."""

    def __init__(self, main: Process, for_worker: Callable[[Process, Streams], Streams]) -> None:
        self._for_worker = for_worker
        self.current = self._main = main
        self._unconnected_worker = dict(vars(worker.global_worker))
        self._main_streams = (sys.stdout, sys.stderr)
        main.ray_globals = _RayGlobals(
            vars(worker.global_worker), vars(state.state), cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
        )

    def to(self, process: Process) -> None:
        outgoing = self.current
        if process is outgoing:
            return
        saved = outgoing.ray_globals
        saved.node = worker._global_node
        saved.kv = (internal_kv.global_gcs_client, internal_kv._initialized)
        outgoing.variables = environment.exchange(outgoing.variables, process.variables)
        streams = (sys.stdout, sys.stderr)
        if outgoing is self._main:
            self._main_streams = streams
        given = self._main_streams if outgoing is self._main else saved.given
        if streams == given:
            saved.redirection = None
        else:
            saved.redirection = (saved.redirection[0] if saved.redirection else given), streams

        if process.ray_globals is None:
            process.ray_globals = self._fresh_globals(process)
        own = process.ray_globals
        # It may have wrapped a stream that pytest has closed since.
        if own.redirection and any(getattr(old, "closed", False) for old in own.redirection[0]):
            own.redirection = None
        own.given = process.streams or self._main_streams
        if process.is_worker:
            own.given = self._for_worker(process, own.given)
        sys.stdout, sys.stderr = own.redirection[1] if own.redirection else own.given
        worker.global_worker.__dict__ = own.worker
        state.state.__dict__ = own.state
        cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID = own.classes
        worker._global_node = own.node
        internal_kv.global_gcs_client, internal_kv._initialized = own.kv
        self.current = process

    def streams_given_to(self, driver: Process) -> Streams:
        if driver is self.current:
            return sys.stdout, sys.stderr
        return driver.streams or self._main_streams

    @contextlib.contextmanager
    def acting_as(self, process: Process) -> Iterator[None]:
        previous = self.current
        self.to(process)
        try:
            yield
        finally:
            self.to(previous)

    def _fresh_globals(self, process: Process) -> _RayGlobals:
        worker_fields = {
            **self._unconnected_worker,
            "function_actor_manager": FunctionActorManager(ray._private.worker.global_worker),
            "serialization_context_map": {},
            "original_visible_accelerator_ids": process.device_names,
            "_rdt_manager": None,
        }
        return _RayGlobals(worker_fields, vars(state.GlobalState()))

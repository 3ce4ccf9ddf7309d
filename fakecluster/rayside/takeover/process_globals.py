"""Gives each simulated process its own copy of the globals that a real one has to itself."""

from __future__ import annotations

import builtins
import contextlib
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ray
from ray._private import state, worker
from ray._private.function_manager import FunctionActorManager
from ray.cloudpickle import cloudpickle
from ray.experimental import internal_kv

from fakecluster.sim.apart import environment
from fakecluster.sim.apart.imports import OwnImports
from fakecluster.sim.apart.loggers import OwnLoggers
from fakecluster.sim.apart.names import Names, Values, constant, same
from fakecluster.sim.runtime.processes import Process

Streams = tuple[Any, Any]  # stdout and stderr


@dataclass(slots=True)
class _OwnState:
    worker: dict[str, Any]
    state: dict[str, Any]
    values: Values = field(default_factory=list)
    imports: OwnImports | None = None  # the driver has the shared ones, here and next
    loggers: OwnLoggers | None = None
    given: Streams = (None, None)  # the streams that it was last started with
    redirection: tuple[Any, Any] | None = None  # stdout and stderr, before it and after


class ProcessSwitch:
    """Swaps the globals whenever the baton passes to a strand of another process."""

    def __init__(self, main: Process, for_worker: Callable[[Process, Streams], Streams]) -> None:
        self._for_worker = for_worker
        self.current = self._main = main
        self._unconnected_worker = dict(vars(worker.global_worker))
        self._main_streams = (sys.stdout, sys.stderr)
        self._main_path = sys.path
        self.names = names = Names()
        main.own_state = _OwnState(vars(worker.global_worker), vars(state.state), names.drivers)
        names.keep_apart(worker, "_global_node", constant(None))
        names.keep_apart(internal_kv, "global_gcs_client", constant(None))
        names.keep_apart(internal_kv, "_initialized", constant(False))
        # cloudpickle rebuilds a class only once in a process, and hands out that copy ever after.
        classes = "_DYNAMIC_CLASS_TRACKER_BY_ID"
        names.keep_apart(cloudpickle, classes, lambda _: weakref.WeakValueDictionary())
        names.keep_apart(sys, "path", list)
        names.keep_apart(sys, "argv", list)
        names.keep_apart(sys, "stdin", same)
        names.keep_apart(sys.modules, "__main__", same)
        names.keep_apart(builtins, "print", same)

    def to(self, process: Process) -> None:
        outgoing = self.current
        if process is outgoing:
            return
        saved = outgoing.own_state
        if outgoing is self._main:
            self._main_path = sys.path
        else:
            saved.imports.leave(self._main_path)
            saved.loggers.exchange()
        if process.own_state is None:
            process.own_state = self._fresh_state(process)
        own = process.own_state
        self.names.exchange(saved.values, own.values)
        outgoing.variables = environment.exchange(outgoing.variables, process.variables)
        self._change_folder(outgoing, process)
        self._change_streams(outgoing, process)
        worker.global_worker.__dict__ = own.worker
        state.state.__dict__ = own.state
        if process is not self._main:
            own.imports.enter()
            own.loggers.exchange()
        self.current = process

    def import_first_from(self, folders: Iterable[str]) -> None:
        """For the running process, which is not the driver."""
        self.current.own_state.imports.put_first(folders)

    def _change_folder(self, outgoing: Process, incoming: Process) -> None:
        outgoing.folder = environment.working_folder()
        folder = incoming.folder or self._main.folder
        if folder is not None and folder != outgoing.folder:
            with contextlib.suppress(FileNotFoundError):  # a real process could stay in it
                os.chdir(folder)

    def _change_streams(self, outgoing: Process, incoming: Process) -> None:
        saved, own, streams = outgoing.own_state, incoming.own_state, (sys.stdout, sys.stderr)
        if outgoing is self._main:
            self._main_streams = streams
        given = self._main_streams if outgoing is self._main else saved.given
        if streams == given:
            saved.redirection = None
        else:
            saved.redirection = (saved.redirection[0] if saved.redirection else given), streams
        # It may have wrapped a stream that pytest has closed since.
        if own.redirection and any(getattr(old, "closed", False) for old in own.redirection[0]):
            own.redirection = None
        own.given = incoming.streams or self._main_streams
        if incoming.is_worker:
            own.given = self._for_worker(incoming, own.given)
        sys.stdout, sys.stderr = own.redirection[1] if own.redirection else own.given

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

    def _fresh_state(self, process: Process) -> _OwnState:
        worker_fields = {
            **self._unconnected_worker,
            "function_actor_manager": FunctionActorManager(ray._private.worker.global_worker),
            "serialization_context_map": {},
            "original_visible_accelerator_ids": process.device_names,
            "_rdt_manager": None,
        }
        imports, loggers = OwnImports(self._main_path), OwnLoggers()
        process.children.append(loggers.close_files)
        return _OwnState(worker_fields, vars(state.GlobalState()), [], imports, loggers)

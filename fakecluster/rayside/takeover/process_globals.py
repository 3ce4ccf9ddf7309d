"""The list of what each simulated process has to itself. `sim/apart` has the kinds of state.

Workers and second drivers run the user's program, and have all of it. The autoscaler and a
`ray` command have the driver's modules, mocks and settings, since tests patch them on purpose.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import socket
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ray._private import state, worker
from ray._private.function_manager import FunctionActorManager
from ray.cloudpickle import cloudpickle
from ray.experimental import internal_kv

from fakecluster.rayside.core import pubsub
from fakecluster.rayside.process_switch import ProcessSwitch
from fakecluster.sim.apart import (
    loggers,
    mocks,
    randomness,
    registries,
    reimports,
    warning_filters,
)
from fakecluster.sim.apart.environment import OwnEnvironment
from fakecluster.sim.apart.names import Names, OwnValues, constant, same
from fakecluster.sim.apart.output import OwnOutput, Streams
from fakecluster.sim.apart.own_modules import OwnModules, ShippedModules
from fakecluster.sim.apart.paths import OwnPath
from fakecluster.sim.apart.switch import Part, Setting, Unchanged
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_DEFAULT_RECURSION_LIMIT = 1000


def install(host: Host, patches: Patches) -> None:
    """The order is that of entering: a fresh path needs the environment, and no mock in force."""
    switch = host.switch
    switch.add(OwnEnvironment(host.main, host.main), lambda p: OwnEnvironment(p, host.main))
    _modules_and_mocks(host, patches)
    switch.add(switch.names.drivers, lambda _: OwnValues(switch.names))
    _output_and_loggers(host, patches)
    _rays_globals(switch)
    _pythons_settings(host)
    _random_streams(host, patches)
    _registries(host, patches)


def _runs_program(host: Host, process: Process) -> bool:
    return process.is_worker or host.drivers.get(process.pid) is process


def _is_separate(host: Host, process: Process) -> bool:
    """Whether it has neither the driver's modules nor its mocks."""
    return _runs_program(host, process) and not host.settings.share_modules


def _modules_and_mocks(host: Host, patches: Patches) -> None:
    switch, drivers, real_print = host.switch, OwnModules(), builtins.print

    def for_sharing(process: Process) -> Part | None:
        shares = _runs_program(host, process) and host.settings.share_modules
        return ShippedModules() if shares else None

    def own_modules(process: Process) -> Part | None:
        if not _is_separate(host, process):
            return None
        own = OwnModules()
        process.list_namespaces = lambda: [
            *own.namespaces(),
            cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID,
        ]
        return own

    modules = switch.add(drivers, own_modules)
    shipped = switch.add(Unchanged(), for_sharing)
    switch.own_modules = lambda: shipped() if modules() is drivers else modules()
    switch.add(mocks.DRIVERS, lambda p: mocks.OwnMocks() if _is_separate(host, p) else None)
    drivers_path = OwnPath([])
    switch.add(drivers_path, lambda p: drivers_path.for_child(_is_separate(host, p)))
    mocks.PATCHES.apply(patches)

    finder: Any = reimports.Finder(lambda: None if modules() is drivers else modules())
    sys.meta_path.insert(0, finder)
    patches.callback(sys.meta_path.remove, finder)

    def keep_apart(owner: Any, name: str, make: Callable[[], Any]) -> None:
        switch.names.keep_apart(owner, name, lambda had: had if modules() is drivers else make())

    keep_apart(sys.modules, "__main__", lambda: ModuleType("__main__"))
    keep_apart(builtins, "print", lambda: real_print)
    keep_apart(cloudpickle, "_PICKLE_BY_VALUE_MODULES", set)
    # cloudpickle rebuilds a class only once in a process, and hands out that copy ever after.
    classes = "_DYNAMIC_CLASS_TRACKER_BY_ID"
    switch.names.keep_apart(cloudpickle, classes, lambda _: weakref.WeakValueDictionary())


def _output_and_loggers(host: Host, patches: Patches) -> None:
    switch = host.switch

    def streams_of(process: Process) -> Streams:
        streams = process.streams or switch.drivers_output.streams
        if process.is_worker and host.session:
            return pubsub.worker_streams(host.session, process, streams)
        return streams

    def make_loggers(process: Process) -> loggers.OwnLoggers:
        own = loggers.OwnLoggers()
        process.children.append(own.close_files)
        return own

    def loggers_of_caller() -> loggers.OwnLoggers | None:
        return running() if host.kernel.on_strand() and switch.current is not host.main else None

    switch.add(switch.drivers_output, lambda p: OwnOutput(functools.partial(streams_of, p)))
    running = switch.add(Unchanged(), make_loggers)
    loggers.install(patches, switch.names, loggers_of_caller)


class _Connection:
    """The fields of Ray's global worker and of its global state."""

    def __init__(self, worker_fields: dict[str, Any], state_fields: dict[str, Any]) -> None:
        self._worker_fields, self._state_fields = worker_fields, state_fields

    def enter(self) -> None:
        worker.global_worker.__dict__ = self._worker_fields
        state.state.__dict__ = self._state_fields

    def leave(self) -> None:
        pass


def _rays_globals(switch: ProcessSwitch) -> None:
    unconnected = dict(vars(worker.global_worker))

    def make(process: Process) -> _Connection:
        fields = {
            **unconnected,
            "function_actor_manager": FunctionActorManager(worker.global_worker),
            "serialization_context_map": {},
            "original_visible_accelerator_ids": process.device_names,
            "_rdt_manager": None,
        }
        return _Connection(fields, vars(state.GlobalState()))

    switch.add(_Connection(vars(worker.global_worker), vars(state.state)), make)
    switch.names.keep_apart(worker, "_global_node", constant(None))
    switch.names.keep_apart(internal_kv, "global_gcs_client", constant(None))
    switch.names.keep_apart(internal_kv, "_initialized", constant(False))


def _add_for_programs(host: Host, drivers: Part, make: Callable[[Process], Part]) -> None:
    host.switch.add(drivers, lambda p: make(p) if _runs_program(host, p) else None)


def _pythons_settings(host: Host) -> None:
    host.switch.names.keep_apart(sys, "argv", list)
    host.switch.names.keep_apart(sys, "stdin", same)
    names = Names()
    _add_for_programs(host, names.drivers, lambda _: OwnValues(names))
    names.keep_apart(tempfile, "tempdir", constant(None))
    warning_filters.keep_apart(names)

    def read() -> tuple[bool, float | None, int]:
        return gc.isenabled(), socket.getdefaulttimeout(), sys.getrecursionlimit()

    def write(settings: tuple[bool, float | None, int]) -> None:
        if settings != read():
            collects, timeout_s, recursion_limit = settings
            gc.enable() if collects else gc.disable()
            socket.setdefaulttimeout(timeout_s)
            with contextlib.suppress(RecursionError):  # a callback on a deeper stack acts as it
                sys.setrecursionlimit(recursion_limit)

    fresh = (True, None, _DEFAULT_RECURSION_LIMIT)
    _add_for_programs(host, Setting(read, write), lambda _: Setting(read, write, fresh))


def _random_streams(host: Host, patches: Patches) -> None:
    """The driver's are as the test leaves them. The others follow the cluster's seed."""

    def add(kind: Callable[..., Part], *module: ModuleType) -> None:
        def make(process: Process) -> Part:
            seed = host.session.world.seed if host.session else host.settings.seed
            return kind(*module, zlib.crc32(f"{seed}/{process.pid}/{kind.__name__}".encode()))

        _add_for_programs(host, kind(*module), make)

    add(randomness.OwnRandom)
    for name, kind in (
        ("numpy.random", randomness.OwnNumpyRandom),
        ("torch", randomness.own_torch_random),
    ):
        patches.imports.when_imported(name, functools.partial(add, kind))


def _registries(host: Host, patches: Patches) -> None:
    def add_arrow(pyarrow: ModuleType) -> None:
        def make(process: Process) -> Part | None:
            return registries.OwnArrowTypes(pyarrow) if _is_separate(host, process) else None

        host.switch.add(registries.OwnArrowTypes(pyarrow), make)

    patches.imports.when_imported("pyarrow", add_arrow)
    for name, keep_apart in registries.BY_NAME.items():
        patches.imports.when_imported(name, functools.partial(keep_apart, host.switch.names))

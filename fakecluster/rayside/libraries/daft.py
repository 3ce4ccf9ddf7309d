"""What Daft's compiled code keeps once in a process, though each of its actors needs its own."""

from __future__ import annotations

import contextlib
import functools
import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.guard.fakecluster_imports import when_imported
from fakecluster.sim.apart.names import constant
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

frames.take_after_caller(__name__)


def install(host: Host, patches: Patches) -> None:
    def keep_loops_apart(module: ModuleType) -> None:
        host.switch.names.keep_apart(module, "LOOP", constant(None))
        own_loop = require(module, "get_or_init_event_loop")

        @functools.wraps(own_loop)
        def choose_loop() -> Any:
            is_for_compiled_code = frames.caller().f_back is None
            return _CallersLoop(own_loop) if is_for_compiled_code else own_loop()

        patches.attribute(module, "get_or_init_event_loop", choose_loop)

    def share_the_pool(module: ModuleType) -> None:
        if hasattr(module, "set_compute_runtime_num_worker_threads"):
            patches.attribute(module, "set_compute_runtime_num_worker_threads", _size_the_pool_once)

    patches.callback(when_imported("daft.event_loop", keep_loops_apart))
    patches.callback(when_imported("daft.runners.flotilla", share_the_pool))


class _CallersLoop:
    """Daft keeps the first loop that it is given for good. This one passes each call on."""

    def __init__(self, own_loop: Any) -> None:
        self._own_loop = own_loop
        self.loop = self

    def __getattr__(self, name: str) -> Any:
        if (kernel := callers.active) is not None:
            kernel.check_caller()
        return getattr(self._own_loop().loop, name)


def _size_the_pool_once(threads: int) -> None:
    """Each node's actor sets the size, and Daft takes a second call for an error."""
    core = importlib.import_module("daft.daft")
    with contextlib.suppress(importlib.import_module("daft.exceptions").DaftCoreException):
        core.set_compute_runtime_num_worker_threads(threads)

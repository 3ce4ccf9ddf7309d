"""What Daft's compiled code keeps once in a process, though each of its actors needs its own."""

from __future__ import annotations

import contextlib
import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.sim.apart.names import constant
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.table import PatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()
frames.take_after_caller(__name__)


@PATCHES.on_import("daft.event_loop")
def _keep_loops_apart(*, host: Host, original: ModuleType) -> None:
    """Give each process its own event loop for Daft."""
    host.switch.names.keep_apart(original, "LOOP", constant(None))


@PATCHES.function("daft.event_loop:get_or_init_event_loop")
def _choose_loop(*, original: Any) -> Any:
    """Give compiled code, which keeps its first loop for good, one that follows the caller."""
    is_for_compiled_code = frames.caller().f_back is None
    return _CallersLoop(original) if is_for_compiled_code else original()


class _CallersLoop:
    """An event loop that passes each call on to the loop of the calling process."""

    def __init__(self, own_loop: Any) -> None:
        self._own_loop = own_loop
        self.loop = self

    def __getattr__(self, name: str) -> Any:
        if (kernel := callers.active) is not None:
            kernel.check_caller()
        return getattr(self._own_loop().loop, name)


@PATCHES.function("daft.runners.flotilla:set_compute_runtime_num_worker_threads", optional=True)
def _size_the_pool_once(threads: int, *, original: Any) -> None:
    """Let each node's actor set the size of the one pool. Daft takes a second call for an error."""
    with contextlib.suppress(importlib.import_module("daft.exceptions").DaftCoreException):
        original(threads)

"""Threads that are older than a simulation may call Ray, and those that outlive it start none."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from fakecluster.errors import NotSimulated
from fakecluster.rayside.stand_ins import refusal
from fakecluster.rayside.takeover.native_threads import NativeThreads
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


PATCHES = PatchTable()
_real_pid = os.getpid


def install(host: Host, patches: Patches) -> None:
    kernel, process_id = host.kernel, _real_pid()
    native_threads = NativeThreads(host)
    native_threads.install(patches)

    def join_in() -> None:
        nonlocal process_id
        if _real_pid() == process_id:
            callers.this_thread.is_simulated = True
            native_threads.join_in()
        elif host.session is None:
            process_id = _real_pid()
            kernel.start_afresh()
        else:
            raise refusal("Calling Ray in a process that was forked while a cluster ran")

    kernel.on_outsider = join_in
    PATCHES.apply(patches, kernel=kernel)


@PATCHES.function("ray._private.auto_init_hook:auto_init_ray")
def _join_and_init(*, kernel: Kernel, original: Any) -> None:
    """Ray's calls begin here, before they read the globals of whichever process runs."""
    if not kernel.inside():
        kernel.check_caller()
    original()


@PATCHES.function("ray._private.node:Node.__init__", for_good=True)
def _start_unless_simulated(*args: Any, original: Any, **kwargs: Any) -> None:
    """Keep a thread from starting real Ray once its simulation has ended."""
    if getattr(callers.this_thread, "is_simulated", False):
        raise NotSimulated(
            f'Thread "{threading.current_thread().name}" has outlived its simulation, and may '
            "not start real Ray.\n  End it before its test ends."
        )
    original(*args, **kwargs)

"""Threads that are older than a simulation may call Ray, and those that outlive it start none."""

from __future__ import annotations

import functools
import os
import threading
from typing import TYPE_CHECKING, Any

from ray._private import auto_init_hook, node

from fakecluster.errors import NotSimulated
from fakecluster.rayside.stand_ins import refusal
from fakecluster.rayside.takeover.native_threads import NativeThreads
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


_real_pid = os.getpid


def install(host: Host, patches: Patches) -> None:
    kernel, auto_init = host.kernel, auto_init_hook.auto_init_ray
    process_id = _real_pid()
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

    @functools.wraps(auto_init)  # so that it is pickled by name
    def join_and_init() -> None:
        """Ray's calls begin here, before they read the globals of whichever process runs."""
        if not kernel.inside():
            kernel.check_caller()
        auto_init()

    kernel.on_outsider = join_in
    patches.attribute(auto_init_hook, "auto_init_ray", join_and_init)
    _keep_survivors_from_real_ray()


@functools.cache
def _keep_survivors_from_real_ray() -> None:
    """For good, since it matters only once the simulation has ended."""
    start = node.Node.__init__

    @functools.wraps(start)
    def start_unless_simulated(*args: Any, **kwargs: Any) -> None:
        if getattr(callers.this_thread, "is_simulated", False):
            raise NotSimulated(
                f'Thread "{threading.current_thread().name}" has outlived its simulation, and may '
                "not start real Ray.\n  End it before its test ends."
            )
        start(*args, **kwargs)

    node.Node.__init__ = start_unless_simulated

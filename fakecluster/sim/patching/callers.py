"""Decides whose calls get virtual time.

All code on a strand does, but for pytest, debuggers and our own. Python's own library takes after
its caller, except where it stamps a log record or times a wait that is real.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from fakecluster.sim.kernel import frames

if TYPE_CHECKING:
    from fakecluster.sim.kernel.kernel import Kernel

_REAL_CLOCK = {"logging", "logging.handlers", "ray._private.log", "subprocess", "socketserver"}
_REAL_CLOCK |= {f"multiprocessing.{name}" for name in ("connection", "queues", "managers")}

_REAL_CLOCK.add("ray.util.debug")  # `log_once` reads it in only the first test of a process

# Set while a simulation is open. Copies of our fakes outlive it, and then fall back to the real.
active: Kernel | None = None
this_thread = threading.local()  # `is_simulated`: a simulation started it, this one or an earlier


@functools.lru_cache(maxsize=8192)
def has_virtual_clock(module: str, path: str) -> bool | None:
    return False if module in _REAL_CLOCK else frames.is_simulated(module, path)


@frames.root
def run_as_simulated_code(run: Callable[[], object]) -> None:
    with contextlib.suppress(SystemExit):
        run()


def rejoin() -> Kernel | None:
    """A thread that has outlived its simulation takes part in the next."""
    kernel = active
    if kernel is None or not getattr(this_thread, "is_simulated", False):
        return None
    if not kernel.inside():
        kernel.join_in()
    return kernel if kernel.on_strand() else None


def kernel_for_caller(
    to_wait: bool = False, judge: frames.Judge = frames.is_simulated
) -> Kernel | None:
    """The kernel, if the caller of the present function is to read its clock, or wait on it."""
    kernel = active
    if kernel is None:
        return None
    if not (kernel.on_strand() if to_wait else kernel.inside()):
        kernel.on_bystander(frames.caller(1).f_back)
        if not kernel.on_strand():
            return None
    return kernel if frames.verdict_on(frames.caller(2), judge) else None

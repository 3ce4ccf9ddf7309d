"""Decides whose calls get virtual time.

User code and Ray's Python do. pytest, logging, requests and other libraries keep real time,
unless they use Ray themselves. The standard library's threading tools take after their caller.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from fakecluster.sim.kernel import frames

if TYPE_CHECKING:
    from fakecluster.sim.kernel.kernel import Kernel

_like_their_caller = {"asyncio", "concurrent", "contextlib", "queue", "sched", "threading"}
_like_their_caller |= {"timeit", "backoff", "retrying", "tenacity"}
# Ray's log record factory stamps every record in the process.
_always_real: tuple[str, ...] = ("ray._private.log",)

# Set while a simulation is open. Copies of our fakes outlive it, and then fall back to the real.
active: Kernel | None = None
_ray_users: set[str] = set()


def keep_real_time(package: str) -> None:
    """Declare that a package of ours is no user of Ray, although it imports it."""
    global _always_real
    _always_real += (package,)


def take_after_caller(module: str) -> None:
    _like_their_caller.add(module)


def note_ray_user(module: str) -> None:
    """An installed package that defines tasks or actors is simulated like user code."""
    package = module.partition(".")[0]
    name = module if frames.is_ours(module) else package
    if name not in _ray_users and package not in sys.stdlib_module_names:
        _ray_users.add(name)
        is_simulated.cache_clear()


@functools.lru_cache(maxsize=4096)
def is_simulated(module: str, path: str) -> bool | None:
    """None if the code takes after its caller."""
    package = module.partition(".")[0]
    if frames.is_user_code(module, path):
        return True
    if package in _like_their_caller or module in _like_their_caller:
        return None
    if module.startswith(_always_real):
        return False
    imports_ray = "ray" in getattr(sys.modules.get(module), "__dict__", ())
    return package == "ray" or imports_ray or not _ray_users.isdisjoint((package, module))


def run_as_simulated_code(run: Callable[[], object]) -> None:
    """The root of a thread that simulated code started: threading tools in it get virtual time."""
    with contextlib.suppress(SystemExit):
        run()


def kernel_for_caller(to_wait: bool = False) -> Kernel | None:
    """The kernel, if the caller of the present function is to read its clock, or wait on it."""
    kernel = active
    if kernel is None or not (kernel.on_strand() if to_wait else kernel.inside()):
        return None
    return kernel if frames.judge_caller(is_simulated, run_as_simulated_code.__code__) else None

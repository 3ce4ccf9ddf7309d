"""Decides whose calls get virtual time.

User code and Ray's Python do. pytest, logging, requests and other libraries keep real time,
unless they use Ray themselves. The standard library's threading tools take after their caller.
"""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from types import FrameType

from fakecluster.kernel.kernel import Kernel

_TAKE_AFTER_CALLER = frozenset(
    {"asyncio", "concurrent", "contextlib", "queue", "sched", "threading", "timeit"}
    | {"backoff", "retrying", "tenacity"}
)
# Ray's log record factory stamps every record in the process.
_ALWAYS_REAL = ("ray._private.log", "fakecluster.backends", "fakecluster.rayside")
_STDLIB = sysconfig.get_path("stdlib") + os.sep

# Set while a simulation is open. Copies of our fakes outlive it, and then fall back to the real.
active: Kernel | None = None
_ray_users: set[str] = set()


def is_user_code(module: str, path: str) -> bool:
    """Whether code is neither Python's, nor installed, nor ours."""
    if module.partition(".")[0] in ("fakecluster", "ray"):
        return False
    return not (path.startswith((_STDLIB, "<frozen")) or "-packages" + os.sep in path)


def note_ray_user(module: str) -> None:
    """An installed package that defines tasks or actors is simulated like user code."""
    package = module.partition(".")[0]
    name = module if package == "fakecluster" else package
    if name not in _ray_users and package not in sys.stdlib_module_names:
        _ray_users.add(name)
        is_simulated.cache_clear()


@functools.lru_cache(maxsize=4096)
def is_simulated(module: str, path: str) -> bool | None:
    """None if the code takes after its caller."""
    package = module.partition(".")[0]
    if is_user_code(module, path):
        return True
    if package in _TAKE_AFTER_CALLER or module == "fakecluster.patching.locks":
        return None
    if module.startswith(_ALWAYS_REAL):
        return False
    imports_ray = "ray" in getattr(sys.modules.get(module), "__dict__", ())
    return package == "ray" or imports_ray or not _ray_users.isdisjoint((package, module))


def kernel_for(frame: FrameType | None) -> Kernel | None:
    """The kernel, if the code in `frame` is to get virtual time."""
    kernel = active
    if kernel is None or not kernel.inside():
        return None
    while frame is not None:
        verdict = is_simulated(frame.f_globals.get("__name__") or "", frame.f_code.co_filename)
        if verdict is not None:
            # That function is the root of a Timer or a pool's thread that simulated code started.
            return kernel if verdict or frame.f_code.co_name == "_as_simulated_code" else None
        frame = frame.f_back
    return None


def kernel_for_waiting(frame: FrameType | None) -> Kernel | None:
    """The kernel, if the code in `frame` is to wait on it."""
    return kernel_for(frame) if active is not None and active.on_strand() else None

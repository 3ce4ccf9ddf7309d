"""Whose code a thread is running. Every look at a stack frame goes through here.

Our packages and functions declare their own roles, so moving or renaming one breaks nothing.
"""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Judge = Callable[[str, str], bool | None]  # of a module and its path; None leaves it to the caller

OUR_PACKAGE = __name__.partition(".")[0]
_STDLIB = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_INSTALLED = tuple(f"{path}{os.sep}" for path in (*site.getsitepackages(), site.USER_SITE))
_DEBUGGERS = ("pdb", "bdb", "_pydevd", "pydevd", "debugpy", "IPython.core.debugger", "ipdb")
_TEST_TOOLS = {"_pytest", "pluggy", "xdist", "execnet", "coverage", "hypothesis", "ipykernel"}
_TEST_TOOLS.add("__channelexec__")  # the name under which an xdist worker runs its loop
_stateful_packages: tuple[str, ...] = ()
_own_verdicts: dict[str, bool | None] = {}
_roots: set[CodeType] = set()
_interruptible: set[CodeType] = set()

caller = sys._getframe  # caller(1) is the frame that called the present function


of_all_threads = sys._current_frames


def of_thread(thread_id: int | None) -> FrameType | None:
    return sys._current_frames().get(thread_id or 0)


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def verdict_on(frame: FrameType | None, judge: Judge) -> bool:
    """The first verdict from a frame outwards. Each read of the clock asks, so it is one loop."""
    while frame is not None:
        verdict = judge(frame.f_globals.get("__name__") or "", frame.f_code.co_filename)
        if verdict is not None:
            return verdict or frame.f_code in _roots
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=8192)
def is_simulated(module: str, path: str) -> bool | None:
    """All code is, but that of test tools and our own. Python's own takes after its caller."""
    package = module.partition(".")[0]
    if package == OUR_PACKAGE:
        return next((v for name, v in _own_verdicts.items() if module.startswith(name)), False)
    is_plugin = package.startswith("pytest_") and path.startswith(_INSTALLED)
    if is_plugin or package in _TEST_TOOLS or module.startswith(_DEBUGGERS):
        return False
    return None if package in sys.stdlib_module_names and path.startswith(_STDLIB) else True


def simulate(package: str) -> None:
    """Declare that this code of ours uses Ray as a user's does."""
    _own_verdicts[package] = True


def take_after_caller(module: str) -> None:
    """Declare that this module of ours only passes calls on."""
    _own_verdicts[module] = None


def root(function: F) -> F:
    """Declare that whatever this function of ours calls is simulated."""
    _roots.add(function.__code__)
    return function


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def name_of(frame: FrameType) -> str:
    return f"{module_of(frame)}.{frame.f_code.co_name}"


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == OUR_PACKAGE


def is_user_code(module: str, path: str) -> bool:
    """Whether code is neither Python's, nor installed, nor ours."""
    if is_ours(module) or module.partition(".")[0] == "ray":
        return False
    return not (path.startswith(_STDLIB) or is_installed(path))


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED)


def is_users(frame: FrameType) -> bool:
    return is_user_code(module_of(frame), frame.f_code.co_filename)


def is_debugger(frame: FrameType) -> bool:
    return module_of(frame).startswith(_DEBUGGERS)


def is_import(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] == "importlib"


def import_of_ours(frame: FrameType | None) -> FrameType | None:
    """The outermost import under way that we began. One that a user's script began may not end."""
    imports = (
        f for f in stack(frame) if is_import(f) and f.f_back and is_ours(module_of(f.f_back))
    )
    return [None, *imports][-1]


def holds_state(package: str) -> None:
    """Declare that an exception from outside would leave this package's data half changed."""
    global _stateful_packages
    _stateful_packages += (f"{package}.",)


def interruptible(function: F) -> F:
    """Declare that no change is under way while this function of such a package runs."""
    _interruptible.add(function.__code__)
    return function


def is_safe_to_interrupt(innermost: FrameType | None) -> bool:
    for frame in stack(innermost):
        if module_of(frame).startswith(_stateful_packages):
            return frame.f_code in _interruptible
        if is_users(frame):
            break
        if frame.f_code.co_name == "__del__":  # Python drops what a finalizer raises
            return False
    return True

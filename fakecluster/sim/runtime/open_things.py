"""The files and finalizers of the user's code in one process, which end with that process.

Left to the garbage collector, a killed worker's files would be flushed and its temporary folders
removed, at any later time.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import pkgutil
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from fakecluster.sim.apart import ownership
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches

frames.take_after_caller(__name__)


class OpenThings:
    def __init__(self) -> None:
        self.files: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self.finalizers: list[weakref.finalize[Any, Any]] = []

    def finish(self) -> None:
        """As Python does when it exits."""
        for finalizer in self.finalizers[::-1]:
            try:
                if finalizer.atexit:
                    finalizer()
            except Exception:
                traceback.print_exc()
        for file in list(self.files):
            with contextlib.suppress(OSError, ValueError):
                file.flush()

    def abandon(self) -> None:
        """As the system does when it kills a process: files are closed, and buffers are lost."""
        for finalizer in self.finalizers:
            finalizer.detach()
        for file in list(self.files):
            with contextlib.suppress(OSError, ValueError):
                binary = getattr(file, "buffer", file)
                getattr(binary, "raw", binary).close()


def install(patches: Patches, of_caller: Callable[[], OpenThings | None]) -> None:
    """`of_caller` gives None in the driver, whose things outlive the simulation."""
    real_open, real_init = builtins.open, weakref.finalize.__init__

    def open_and_note(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        file = real_open(*args, **kwargs)
        if (things := of_caller()) is not None and _is_for_user(frames.caller(1)):
            things.files[file] = None
        return file

    def init_and_note(finalizer: Any, /, *args: Any, **kwargs: Any) -> None:
        real_init(finalizer, *args, **kwargs)
        if (things := of_caller()) is not None and _is_for_user(frames.caller(1)):
            things.finalizers.append(finalizer)

    opener = _Open(open_and_note)
    functools.update_wrapper(opener, real_open)
    patches.attribute(builtins, "open", opener)
    patches.attribute(io, "open", opener)
    patches.attribute(weakref.finalize, "__init__", init_and_note)


class _Open(functools.partial[Any]):
    """Like the built-in, it becomes no method in a class, and is pickled by name."""

    def __get__(self, *_: object) -> _Open:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, ("builtins:open",)


def _is_for_user(frame: FrameType) -> bool:
    """A library may keep what it opens for every process, since they share its globals."""
    return frames.verdict_on(frame, _judge)


def _judge(module: str, path: str) -> bool | None:
    return frames.is_simulated(module, path) and ownership.is_users_code(module, path)

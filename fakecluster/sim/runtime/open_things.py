"""The files and finalizers of the user's code in one process, which end with that process.

Left to the garbage collector, a killed worker's files would be flushed and its temporary folders
removed, at any later time.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import pkgutil
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from fakecluster.sim.apart import ownership
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable

PATCHES = PatchTable()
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


OfCaller = Callable[[], OpenThings | None]  # None in the driver, whose things outlive us


@PATCHES.computed("builtins:open")
def _opener(*, original: Any, of_caller: OfCaller) -> _Open:
    """Note each file that the user's code opens in a worker."""

    def open_and_note(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        file = original(*args, **kwargs)
        if (things := of_caller()) is not None and _is_for_user(frames.caller(1)):
            things.files[file] = None
        return file

    opener = _Open(open_and_note)
    functools.update_wrapper(opener, original)
    return opener


@PATCHES.computed("io:open")
def _same_opener() -> object:
    """It is the built-in under another name."""
    return builtins.open


@PATCHES.function("weakref:finalize.__init__")
def _note_finalizer(
    self: Any, /, *args: Any, original: Any, of_caller: OfCaller, **kwargs: Any
) -> None:
    """Note each finalizer that the user's code makes in a worker."""
    original(self, *args, **kwargs)
    if (things := of_caller()) is not None and _is_for_user(frames.caller(1)):
        things.finalizers.append(self)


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

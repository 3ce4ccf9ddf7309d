"""Keeps a dead process from tidying up while its threads unwind.

A real process is simply gone. Ours must unwind, to free its thread and the locks of the libraries
that it shares with the others. So a tracer raises Killed again wherever the user's code would run,
and a profiler raises it wherever a library would change a file or write to a socket.
"""

from __future__ import annotations

import _socket
import contextlib
import dis
import gc
import inspect
import io
import os
import sys
from _thread import get_ident
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from fakecluster.sim.apart import ownership
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.strand import Killed
from fakecluster.sim.patching import locks

# With these, Python passes an exception on, and calls the `__exit__` of a `with` or `async with`.
_PASSING_ON = frozenset(
    dis.opmap[name]
    for name in (
        *("PUSH_EXC_INFO", "POP_EXCEPT", "RERAISE", "COPY", "SWAP", "CALL_INTRINSIC_1"),
        *("WITH_EXCEPT_START", "TO_BOOL", "POP_JUMP_IF_TRUE", "POP_JUMP_FORWARD_IF_TRUE"),
        *("GET_AWAITABLE", "LOAD_CONST", "SEND", "END_SEND", "YIELD_FROM", "CLEANUP_THROW"),
        *("END_ASYNC_FOR", "EXTENDED_ARG", "RESUME", "NOP"),
    )
    if name in dis.opmap
)
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_VISIBLE_FUNCTIONS = {
    os.name: {
        *("open", "write", "remove", "unlink", "rename", "replace", "link", "symlink", "mkdir"),
        *("rmdir", "truncate", "ftruncate", "utime", "chmod", "system", "posix_spawn"),
    },
    "io": {"open"},
    "_io": {"open"},
    "_posixsubprocess": {"fork_exec"},
}
_VISIBLE_METHODS = {
    *("write", "writelines", "flush", "truncate"),
    *("connect", "send", "sendall", "sendto", "sendmsg"),
}
_FILES_AND_SOCKETS = (
    io.FileIO,
    io.BufferedWriter,
    io.BufferedRandom,
    io.TextIOWrapper,
    _socket.socket,
)


class _Before(NamedTuple):
    tracer: Any
    profiler: Any
    unraisable_hook: Callable[[Any], object]
    was_collecting: bool


_threads: dict[int, _Before] = {}  # those that are unwinding


def begin() -> None:
    """From now until `end`, this thread leaves no trace."""
    if get_ident() not in _threads:
        _threads[get_ident()] = _Before(
            sys.gettrace(), sys.getprofile(), sys.unraisablehook, gc.isenabled()
        )
        gc.disable()  # or the finalizers of live processes might run here, and be stopped
        sys.unraisablehook = _ignore
    _watch()


def is_under_way() -> bool:
    return get_ident() in _threads


def end() -> None:
    before = _threads.pop(get_ident())
    sys.settrace(before.tracer)
    _restore_profiler(before.profiler)
    for frame in frames.stack(frames.caller()):
        frame.f_trace = None
    if sys.unraisablehook is _ignore:
        sys.unraisablehook = before.unraisable_hook
    if before.was_collecting:
        gc.enable()


def _restore_profiler(profiler: Any) -> None:
    if profiler is None or callable(profiler):
        sys.setprofile(profiler)
    else:  # cProfile's, which sets itself from C
        profiler.enable()


def _ignore(_: object) -> None:
    """Python would report each finalizer that was stopped."""


def _watch() -> None:
    for frame in frames.stack(frames.caller()):
        frame.f_trace = _tracer_for(frame)
    sys.setprofile(_stop_visible_call)
    sys.settrace(_tracer_for)


def _tracer_for(frame: FrameType, *_: object) -> Any:
    if ownership.is_users_code(frames.module_of(frame), frame.f_code.co_filename):
        frame.f_trace = _stop_users_code  # from Python 3.13 on, this must come first
        frame.f_trace_opcodes = True
        return _stop_users_code
    frame.f_trace_lines = False
    return _profile_again


def _stop_users_code(frame: FrameType, event: str, argument: object) -> None:
    if event not in ("line", "opcode"):
        _profile_again(frame, event, argument)
    elif is_under_way() and frame.f_code.co_code[frame.f_lasti] not in _PASSING_ON:
        _release_locks_ahead(frame)
        frame.f_trace = _TraceAgain()
        raise Killed


def _release_locks_ahead(frame: FrameType) -> None:
    """Do each `lock.release()` that the frame was sure to reach: the lock may be a library's."""
    names, value = {**frame.f_globals, **frame.f_locals}, None
    for step in dis.get_instructions(frame.f_code):
        if step.offset < frame.f_lasti:
            continue
        if step.opcode in _JUMPS or step.opname.startswith(("RERAISE", "RAISE", "RETURN")):
            return
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")):
            value = names.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if step.argval == "release" and isinstance(value, locks.KINDS):
                with contextlib.suppress(RuntimeError):  # it was not held
                    value.release()
            value = inspect.getattr_static(value, step.argval, None)


class _TraceAgain:
    """When a tracer raises, Python turns tracing off and drops the frame's `f_trace`: this."""

    def __call__(self, *_: object) -> None:
        """Never called, but `f_trace` must be callable."""

    def __del__(self) -> None:
        _watch()


def _profile_again(frame: FrameType, event: str, _: object) -> None:
    """When a profiler raises, Python turns it off."""
    if event == "exception" and is_under_way() and sys.getprofile() is None:
        sys.setprofile(_stop_visible_call)
    elif event == "return" and frame.f_back is None and is_under_way():
        end()  # a thread of compiled code leaves Python, and may serve a live process next


def _stop_visible_call(_: FrameType, event: str, function: Any) -> None:
    if event == "c_call" and _is_visible(function):
        raise Killed


def _is_visible(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if name in _VISIBLE_FUNCTIONS.get(getattr(function, "__module__", ""), ()):
        return True
    owner = getattr(function, "__self__", None)
    return name in _VISIBLE_METHODS and isinstance(owner, _FILES_AND_SOCKETS)

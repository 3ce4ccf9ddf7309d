"""Threads that simulated code starts become strands."""

from __future__ import annotations

import functools
import logging
import threading
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Killed, Strand
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.undo import Patches

_real_start = threading.Thread.start
_real_join = threading.Thread.join
_real_is_alive = threading.Thread.is_alive
_STRAND = "_fakecluster_strand"


def _runs_simulated_code(thread: threading.Thread) -> bool:
    """False for the likes of `serve_forever`, which would block for real with the baton."""
    target: Any = getattr(thread, "_target", None) or thread.run
    while isinstance(target, functools.partial):
        target = target.func
    code = getattr(target, "__code__", None)
    if code is None:  # a callable object, or a builtin
        code = getattr(type(target).__call__, "__code__", None)
    module = getattr(target, "__module__", None) or ""
    if code is None:
        return module in ("time", "builtins")
    # Our stand-ins, such as that of os._exit, bear the name of the module that they stand in for.
    home = getattr(target, "__globals__", {}).get("__name__", "")
    if frames.is_ours(home) and hasattr(target, "__wrapped__"):
        return True
    is_process_pool = module == "concurrent.futures.process"
    return callers.is_simulated(module, code.co_filename) is not False and not is_process_pool


def _start(thread: threading.Thread) -> None:
    kernel = callers.kernel_for_caller(to_wait=True)
    if kernel is None or thread.ident is not None:
        return _real_start(thread)
    if not _runs_simulated_code(thread):
        kernel.outsiders.add(thread)
        return _real_start(thread)
    kernel.check_caller()
    run = thread.run

    def body() -> None:
        try:
            callers.run_as_simulated_code(run)
        except Exception as error:
            details = (type(error), error, error.__traceback__, thread)
            threading.excepthook(threading.ExceptHookArgs(details))

    strand, carry = kernel.adopt(body, thread.name)
    vars(thread).update({_STRAND: strand, "run": carry})
    return _real_start(thread)


def _strand_of(thread: threading.Thread) -> tuple[Kernel, Strand] | None:
    kernel, strand = callers.active, vars(thread).get(_STRAND)
    return (kernel, strand) if kernel and strand and kernel.on_strand() else None


def _join(thread: threading.Thread, timeout: float | None = None) -> None:
    __tracebackhide__ = True
    found = _strand_of(thread)
    if found is None or thread is threading.current_thread():
        return _real_join(thread, timeout)
    kernel, strand = found
    strand.joiners.append(kernel.current)
    if kernel.wait(lambda: strand.done, f'thread "{thread.name}"', timeout):
        _real_join(thread, 1)  # it is leaving, unless it was abandoned
    return None


def _is_alive(thread: threading.Thread) -> bool:
    kernel, strand = callers.active, vars(thread).get(_STRAND)
    if not (kernel and strand and kernel.inside()):
        return _real_is_alive(thread)
    kernel.poll()
    return not strand.done  # its real thread may go on, running callbacks


def _is_no_kill(record: logging.LogRecord) -> bool:
    """A thread pool takes the unwinding of a dead process's thread for a critical error."""
    return not (record.exc_info and isinstance(record.exc_info[1], Killed))


def install(patches: Patches) -> None:
    pools_log = logging.getLogger("concurrent.futures")
    pools_log.addFilter(_is_no_kill)
    patches.callback(pools_log.removeFilter, _is_no_kill)
    patches.attribute(threading.Thread, "start", _start)
    patches.attribute(threading.Thread, "join", _join)
    patches.attribute(threading.Thread, "is_alive", _is_alive)

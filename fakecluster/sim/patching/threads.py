"""Threads that simulated code starts become strands."""

from __future__ import annotations

import copy
import itertools
import logging
import queue
import threading
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Killed, Released, Strand
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

_real_start = threading.Thread.start
_real_is_alive = threading.Thread.is_alive
_STRAND, _COPIES = "_fakecluster_strand", "_fakecluster_copies"
_POOL = "concurrent.futures.thread:ThreadPoolExecutor"
PATCHES = PatchTable()
frames.take_after_caller(__name__)


@PATCHES.function("threading:Thread.start")
def _start(thread: threading.Thread) -> None:
    """A thread that simulated code starts must run only while it holds the baton."""
    kernel = callers.kernel_for_caller(to_wait=True)
    if kernel is None or thread.ident is not None:
        return _real_start(thread)
    kernel.check_caller()
    run = thread.run

    def body() -> None:
        callers.this_thread.is_simulated = True
        try:
            callers.run_as_simulated_code(run)
        except Exception as error:
            details = (type(error), error, error.__traceback__, thread)
            threading.excepthook(threading.ExceptHookArgs(details))

    strand, carry = kernel.adopt(body, thread)
    modules = map(frames.module_of, frames.stack(frames.caller(1)))
    strand.starter = next(itertools.filterfalse(frames.is_ours, modules), "")
    # One that outlives the simulation must not keep Python from ending.
    vars(thread).update({_STRAND: strand, "run": carry, "_daemonic": True})
    _start_for_real(thread)
    vars(thread)["_daemonic"] = strand.is_daemon
    return None


def _start_for_real(thread: threading.Thread) -> None:
    """Python waits for the new thread's first step, which must be no turn for the others."""
    kernel = callers.active
    assert kernel is not None
    with kernel.visit():
        _real_start(thread)


def _strand_of(thread: threading.Thread, kernel: Kernel | None) -> Strand | None:
    """None for a thread of an earlier simulation, too."""
    strand: Strand | None = vars(thread).get(_STRAND)
    is_ours = kernel is not None and strand is not None and kernel.inside()
    return strand if is_ours and strand and not isinstance(strand.thrown, Released) else None


@PATCHES.function("threading:Thread.join")
def _join(thread: threading.Thread, timeout: float | None = None, *, original: Any) -> Any:
    """Wait for a strand on the virtual clock."""
    __tracebackhide__ = True
    kernel = callers.active
    strand = _strand_of(thread, kernel)
    if not (kernel and strand and kernel.on_strand()) or thread is threading.current_thread():
        return original(thread, timeout)
    joiner = kernel.current
    strand.joiners.append(joiner)
    try:
        if kernel.wait(lambda: strand.done, strand.name, timeout):
            with kernel.visit():
                original(thread, 1)  # it is leaving, unless it was abandoned
    except Released:
        original(thread, timeout)
    finally:
        strand.joiners.remove(joiner)
    return None


@PATCHES.function("threading:Thread.is_alive")
def _is_alive(thread: threading.Thread) -> bool:
    """Answer for the strand, and let others run if this is asked in a loop."""
    kernel = callers.active
    if not (kernel and (strand := _strand_of(thread, kernel))):
        return _real_is_alive(thread)
    kernel.poll()
    return not strand.done  # its real thread may go on, running callbacks


@PATCHES.function(f"{_POOL}.submit", f"{_POOL}.shutdown")
def _use_own_pool(pool: Any, /, *args: Any, original: Any, **kwargs: Any) -> Any:
    """A library's pool is shared, but a job must run on a thread of the process that gives it."""
    __tracebackhide__ = True
    kernel = callers.active
    if kernel is not None and kernel.on_strand():
        owner = kernel.current.owner
        pool = _pool_of(None if owner is kernel.main.owner else owner, pool)
    return original(pool, *args, **kwargs)


def _pool_of(worker: Any, pool: Any) -> Any:
    """The pool itself for its first user, and a copy for any other. None is the driver."""
    copies = vars(pool).setdefault(_COPIES, {None if pool._threads else worker: None})
    if worker not in copies:
        for ended in [each for each in copies if each is not None and not each.alive]:
            del copies[ended]
        own = copies[worker] = copy.copy(pool)
        own._work_queue, own._idle_semaphore = queue.SimpleQueue(), threading.Semaphore(0)
        own._threads, own._shutdown = set(), False
        del vars(own)[_COPIES]
    return copies[worker] or pool


@PATCHES.function(f"{_POOL}._adjust_thread_count")
def _adjust_pool(pool: Any, *, original: Any) -> None:
    """A pool may outlive a simulation, and the idle threads that ended with that."""
    if dead := {thread for thread in pool._threads if not _is_serving(thread)}:
        pool._threads -= dead
        pool._idle_semaphore = threading.Semaphore(0)
    original(pool)


def _is_serving(thread: threading.Thread) -> bool:
    strand = _strand_of(thread, callers.active)
    return _real_is_alive(thread) if strand is None else not (strand.done or strand.thrown)


def _is_no_kill(record: logging.LogRecord) -> bool:
    """A thread pool takes the unwinding of a dead process's thread for a critical error."""
    return not (record.exc_info and isinstance(record.exc_info[1], Killed))


def install(patches: Patches) -> None:
    pools_log = logging.getLogger("concurrent.futures")
    pools_log.addFilter(_is_no_kill)
    patches.callback(pools_log.removeFilter, _is_no_kill)
    PATCHES.apply(patches)

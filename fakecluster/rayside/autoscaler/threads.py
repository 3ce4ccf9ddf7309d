"""The threads and thread pools of Ray's autoscaler. A tick cannot wait, so they run after it."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fakecluster.sim.apart.switch import Switch
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.runtime.processes import Process

Job = Callable[[], Any]
OnError = Callable[[Exception], None]
PATCHES = PatchTable()
frames.take_after_caller(__name__)


def _fulfil(future: Future[Any], job: Job, on_error: OnError) -> None:
    try:
        future.set_result(job())
    except Exception as error:  # a real pool would hide it in the future
        on_error(error)


class DeferredPool:
    """Stands in for every pool whose jobs never wait: they run in order when the tick has ended."""

    def __init__(self, on_error: OnError) -> None:
        self._on_error = on_error
        self._jobs: deque[tuple[Future[Any], Job]] = deque()

    def submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.append((future, functools.partial(function, *args, **kwargs)))
        return future

    def run_jobs(self) -> None:
        while self._jobs:
            _fulfil(*self._jobs.popleft(), self._on_error)

    def drop_jobs(self) -> None:
        self._jobs.clear()


class Threads:
    """Makes strands of the threads that the autoscaler's process starts, such as node updaters."""

    def __init__(
        self, kernel: Kernel, switch: Switch[Process], process: Process, on_error: OnError
    ) -> None:
        self._kernel = kernel
        self._process = process
        self._switch = switch
        self.on_error = on_error
        self._unstarted: list[threading.Thread] = []

    def start(self, thread: threading.Thread, plain_start: Callable[..., None]) -> None:
        def start_unless_run() -> None:
            if self.take_unstarted(thread):
                plain_start(thread)

        is_acting = self._switch.current is self._process
        if self._kernel.on_strand() or not (self._kernel.inside() and is_acting):
            return plain_start(thread)
        self._unstarted.append(thread)
        return self.soon(start_unless_run)

    def take_unstarted(self, thread: threading.Thread) -> bool:
        if is_unstarted := thread in self._unstarted:
            self._unstarted.remove(thread)
        return is_unstarted

    def owns_current(self) -> bool:
        return self._kernel.current.owner is self._process

    def soon(self, job: Job) -> None:
        body = functools.partial(callers.run_as_simulated_code, job)
        self._kernel.spawn(body, "the autoscaler", self._process)

    def kill(self) -> None:
        self._kernel.kill_strands(self._process)


@PATCHES.function("threading:Thread.start")
def _start(thread: threading.Thread, *, original: Any, threads: Threads) -> None:
    """A thread that a tick starts runs after the tick."""
    threads.start(thread, original)


@PATCHES.function("threading:Thread.join")
def _join(
    thread: threading.Thread, timeout: float | None = None, *, original: Any, threads: Threads
) -> None:
    """A tick cannot wait, so it runs the thread that it joins."""
    __tracebackhide__ = True
    if threads.take_unstarted(thread):
        thread.run()
    else:
        original(thread, timeout)


@PATCHES.function("threading:excepthook")
def _excepthook(details: threading.ExceptHookArgs, *, original: Any, threads: Threads) -> None:
    """An updater reports its failure by raising, which Ray prints to the monitor's log."""
    if not threads.owns_current():
        original(details)


@PATCHES.computed("concurrent.futures:ThreadPoolExecutor", at_home=False)
def _pools(*, threads: Threads, deferred: DeferredPool | None) -> object:
    """The autoscaler's pools run their jobs after the tick, and in a fixed order."""
    return (lambda *_, **__: deferred) if deferred else functools.partial(ThreadedPool, threads)


class ThreadedPool:
    """Stands in for a pool whose jobs may wait, as those of a user's own provider may."""

    def __init__(self, threads: Threads, *args: Any, **kwargs: Any) -> None:
        self._threads = threads
        # Made on a strand, so that its queue waits on the virtual clock.
        self._pool = functools.cache(lambda: ThreadPoolExecutor(*args, **kwargs))

    def submit(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        job = functools.partial(function, *args, **kwargs)
        self._threads.soon(
            lambda: self._pool().submit(_fulfil, future, job, self._threads.on_error)
        )
        return future

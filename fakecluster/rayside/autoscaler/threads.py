"""The threads and thread pools of Ray's autoscaler. A tick cannot wait, so they run after it."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process

Job = Callable[[], Any]
OnError = Callable[[Exception], None]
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


class Threads:
    """Makes strands of the threads that the autoscaler's process starts, such as node updaters."""

    def __init__(self, kernel: Kernel, process: Process, on_error: OnError) -> None:
        self._kernel = kernel
        self._process = process
        self.on_error = on_error
        self._unstarted: list[threading.Thread] = []

    def install(self, patches: Patches, is_acting: Callable[[], bool]) -> None:
        plain_start, plain_join = threading.Thread.start, threading.Thread.join

        def start(thread: threading.Thread) -> None:
            if self._kernel.on_strand() or not (self._kernel.inside() and is_acting()):
                return plain_start(thread)
            self._unstarted.append(thread)
            return self.soon(lambda: start_unless_run(thread))

        def start_unless_run(thread: threading.Thread) -> None:
            if thread in self._unstarted:
                self._unstarted.remove(thread)
                plain_start(thread)

        def join(thread: threading.Thread, timeout: float | None = None) -> None:
            __tracebackhide__ = True
            if thread not in self._unstarted:
                return plain_join(thread, timeout)
            self._unstarted.remove(thread)
            return thread.run()

        def excepthook(details: threading.ExceptHookArgs) -> None:
            """An updater reports its failure by raising, which Ray prints to the monitor's log."""
            if self._kernel.current.owner is not self._process:
                plain_hook(details)

        plain_hook = threading.excepthook
        patches.attribute(threading.Thread, "start", start)
        patches.attribute(threading.Thread, "join", join)
        patches.attribute(threading, "excepthook", excepthook)

    def soon(self, job: Job) -> None:
        body = functools.partial(callers.run_as_simulated_code, job)
        self._kernel.spawn(body, "the autoscaler", self._process)

    def kill(self) -> None:
        self._kernel.kill_strands(self._process)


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

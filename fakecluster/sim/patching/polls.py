"""A loop that only asks "is it there yet?" lets others run, where it would otherwise spin."""

from __future__ import annotations

import functools
import multiprocessing.pool
import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching.undo import Patches

_ASKS_PER_POLL = 50  # the loop may do real work between its questions, so each counts for little
frames.take_after_caller(__name__)


def install(kernel: Kernel, patches: Patches) -> None:
    last_asked = repeats = 0

    def polling(real: Callable[[Any], bool], not_yet: bool) -> Callable[[Any], bool]:
        @functools.wraps(real)
        def ask(self: Any) -> bool:
            nonlocal last_asked, repeats
            answer = real(self)
            if kernel.on_strand():
                repeats = repeats + 1 if answer is not_yet and last_asked == id(self) else 0
                last_asked = id(self)
                if repeats and not repeats % _ASKS_PER_POLL and frames.is_users(frames.caller(1)):
                    kernel.poll()
            return answer

        return ask

    pool: Any = multiprocessing.pool.Pool
    real_wait_for_updates = pool._wait_for_updates

    def wait_for_updates(sentinels: list[Any], notifier: Any, timeout: float | None = None) -> None:
        """A pool's supervising thread spins for as long as a result lies unread in its pipe."""
        pipes = (s for s in sentinels if hasattr(s, "poll") and s is not notifier._reader)
        if kernel.on_strand() and any(pipe.poll() for pipe in pipes):
            kernel.give_way("a process pool's results", computed_s=None)
        real_wait_for_updates(sentinels, notifier, timeout)

    patches.attribute(pool, "_wait_for_updates", staticmethod(wait_for_updates))
    patches.attribute(Future, "done", polling(Future.done, not_yet=False))
    patches.attribute(queue.Queue, "empty", polling(queue.Queue.empty, not_yet=True))

"""A loop that only asks "is it there yet?" lets others run, where it would otherwise spin."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching.table import PatchTable

_ASKS_PER_POLL = 50  # the loop may do real work between its questions, so each counts for little
PATCHES = PatchTable()
frames.take_after_caller(__name__)


class Repeats:
    """How often in a row one future or queue has been asked, and has answered "not yet"."""

    last_asked = count = 0


@PATCHES.function("concurrent.futures._base:Future.done", "queue:Queue.empty")
def _ask(self: Any, *, original: Any, kernel: Kernel, repeats: Repeats) -> Any:
    """Nothing else would run, and so change the answer, while a loop asks."""
    answer = original(self)
    if kernel.on_strand():
        is_not_yet = not answer if isinstance(self, Future) else answer
        count = repeats.count + 1 if is_not_yet and repeats.last_asked == id(self) else 0
        repeats.count, repeats.last_asked = count, id(self)
        if count and not count % _ASKS_PER_POLL and frames.is_users(frames.caller(1)):
            kernel.poll()
    return answer


@PATCHES.function("multiprocessing.pool:Pool._wait_for_updates")
def _wait_for_updates(
    sentinels: list[Any],
    notifier: Any,
    timeout: float | None = None,
    *,
    original: Any,
    kernel: Kernel,
) -> None:
    """A pool's supervising thread spins for as long as a result lies unread in its pipe."""
    pipes = (s for s in sentinels if hasattr(s, "poll") and s is not notifier._reader)
    if kernel.on_strand() and any(pipe.poll() for pipe in pipes):
        kernel.give_way("a process pool's results", computed_s=None)
    original(sentinels, notifier, timeout)

"""A loop that only asks "is it there yet?" lets others run, where it would otherwise spin."""

from __future__ import annotations

import functools
import queue
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from fakecluster.kernel.kernel import Kernel
from fakecluster.patching.callers import is_user_code
from fakecluster.patching.undo import Patches

# The loop may do real work between its questions, so they cost about a microsecond each at first.
_ASKS_PER_PAUSE, _FIRST_PAUSE_S = 1000, 0.001
_ASKS_PER_DOUBLING, _MAX_DOUBLINGS = 200_000, 12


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
                if repeats and not repeats % _ASKS_PER_PAUSE and _is_asked_by_user():
                    doublings = min(repeats // _ASKS_PER_DOUBLING, _MAX_DOUBLINGS)
                    kernel.sleep(_FIRST_PAUSE_S * 2**doublings, "a polling loop")
            return answer

        return ask

    patches.attribute(Future, "done", polling(Future.done, not_yet=False))
    patches.attribute(queue.Queue, "empty", polling(queue.Queue.empty, not_yet=True))


def _is_asked_by_user() -> bool:
    caller = sys._getframe(2)
    return is_user_code(caller.f_globals.get("__name__") or "", caller.f_code.co_filename)

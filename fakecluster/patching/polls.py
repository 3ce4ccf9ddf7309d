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


def install(kernel: Kernel, patches: Patches) -> None:
    last_asked = 0

    def polling(real: Callable[[Any], bool], not_yet: bool) -> Callable[[Any], bool]:
        @functools.wraps(real)
        def ask(self: Any) -> bool:
            nonlocal last_asked
            caller = sys._getframe(1)
            if real(self) is not_yet and kernel.on_strand():
                # One look at each of many is no waiting.
                is_repeat, last_asked = last_asked == id(self), id(self)
                module = caller.f_globals.get("__name__") or ""
                if is_repeat and is_user_code(module, caller.f_code.co_filename):
                    kernel.poll()
            return real(self)

        return ask

    patches.attribute(Future, "done", polling(Future.done, not_yet=False))
    patches.attribute(queue.Queue, "empty", polling(queue.Queue.empty, not_yet=True))

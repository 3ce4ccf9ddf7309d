"""Errors that something may have caught and dropped, kept until a test can fail with them."""

from __future__ import annotations

import sys
from typing import Any

from fakecluster.errors import NotSimulated
from fakecluster.sim.patching.undo import Patches


class SwallowedErrors:
    def __init__(self) -> None:
        self._by_text: dict[str, Exception] = {}

    def add(self, error: Exception) -> None:
        self._by_text.setdefault(str(error), error)

    def take(self) -> list[Exception]:
        errors, self._by_text = list(self._by_text.values()), {}
        return errors

    def watch_refusals(self, patches: Patches) -> None:
        """Keep every NotSimulated, except one that a test expects with `pytest.raises`."""
        NotSimulated.observers.append(self.add)
        patches.callback(NotSimulated.observers.remove, self.add)
        if "pytest" not in sys.modules:
            return
        info_class = sys.modules["pytest"].ExceptionInfo
        fill = info_class.fill_unfilled

        def fill_and_forgive(info: Any, exc_info: Any) -> None:
            fill(info, exc_info)
            caught = str(getattr(exc_info[1], "cause", exc_info[1]))  # a task's comes wrapped
            if isinstance(exc_info[1], NotSimulated):
                self._by_text.pop(caught, None)

        patches.attribute(info_class, "fill_unfilled", fill_and_forgive)

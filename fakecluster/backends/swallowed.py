"""Errors that something may have caught and dropped, kept until a test can fail with them."""

from __future__ import annotations

from typing import Any

from fakecluster.errors import NotSimulated
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

PATCHES = PatchTable()


class SwallowedErrors:
    def __init__(self) -> None:
        self._by_text: dict[str, Exception] = {}

    def add(self, error: Exception) -> None:
        self._by_text.setdefault(str(error), error)

    def take(self) -> list[Exception]:
        errors = list(self._by_text.values())
        self._by_text.clear()
        return errors

    def watch_refusals(self, patches: Patches) -> None:
        """Keep every NotSimulated, except one that a test expects with `pytest.raises`."""
        NotSimulated.observers.append(self.add)
        patches.callback(NotSimulated.observers.remove, self.add)
        PATCHES.apply(patches, errors=self._by_text)


@PATCHES.function("pytest:ExceptionInfo.fill_unfilled")
def _forgive(info: Any, exc_info: Any, *, original: Any, errors: dict[str, Exception]) -> None:
    """A refusal that `pytest.raises` has caught was expected."""
    original(info, exc_info)
    if isinstance(exc_info[1], NotSimulated):
        errors.pop(str(getattr(exc_info[1], "cause", exc_info[1])), None)  # a task's comes wrapped

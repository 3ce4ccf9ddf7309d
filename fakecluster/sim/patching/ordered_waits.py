"""The sets that `asyncio.wait` returns keep the order of its argument, not that of addresses."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable

PATCHES = PatchTable()
frames.take_after_caller(__name__)


class _InOrder(set[Any]):
    """A set whose first members come in a given order, before any that are added later."""

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._places = {member: place for place, member in enumerate(members)}
        super().__init__(self._places)

    def __iter__(self) -> Iterator[Any]:
        last = len(self._places)
        return iter(sorted(super().__iter__(), key=lambda member: self._places.get(member, last)))

    def pop(self) -> Any:
        for member in self:
            self.remove(member)
            return member
        return super().pop()  # which raises


@PATCHES.function("asyncio:wait")
async def _wait(fs: Any, *, original: Any, **options: Any) -> Any:
    """The order of addresses would differ between runs."""
    if asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return await original(fs, **options)  # which raises
    futures = list(fs)
    done, pending = await original(futures, **options)
    if not (done | pending).issuperset(futures):  # it has made tasks of them
        return done, pending
    return _InOrder(f for f in futures if f in done), _InOrder(f for f in futures if f in pending)

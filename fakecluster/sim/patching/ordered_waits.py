"""The sets that `asyncio.wait` returns keep the order of its argument, not that of addresses."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches

_real_wait = asyncio.wait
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


async def _wait(fs: Any, **options: Any) -> tuple[set[Any], set[Any]]:
    if asyncio.isfuture(fs) or asyncio.iscoroutine(fs):
        return await _real_wait(fs, **options)  # type: ignore[arg-type]  # which raises
    futures = list(fs)
    done, pending = await _real_wait(futures, **options)
    if not (done | pending).issuperset(futures):  # it has made tasks of them
        return done, pending
    return _InOrder(f for f in futures if f in done), _InOrder(f for f in futures if f in pending)


def install(patches: Patches) -> None:
    patches.attribute(asyncio, "wait", _wait)

"""Lets the ranks of a group wait for each other on the virtual clock, before they connect."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Strand


@dataclass
class Gathering:
    shared: Any  # what its first rank brought for all
    ranks: list[Strand] = field(default_factory=list)
    is_complete: bool = False


class Gatherings:
    def __init__(self, kernel: Kernel, kind: str) -> None:
        self._kernel = kernel
        self._kind = kind
        self._open: dict[str, Gathering] = {}

    def attend(
        self, address: str, size: int, timeout_s: float | None = None, shared: Any = None
    ) -> Gathering:
        """Wait until `size` ranks have named this address, or for the timeout."""
        kernel, me = self._kernel, self._kernel.current
        gathering = self._open.setdefault(address, Gathering(shared))
        gathering.ranks.append(me)
        if len(gathering.ranks) >= size:
            gathering.is_complete = True
            del self._open[address]
            for rank in gathering.ranks:
                kernel.wake(rank)
        try:
            why = f"the other ranks of its {self._kind} at {address}"
            kernel.wait(lambda: gathering.is_complete, why, timeout_s)
        finally:
            gathering.ranks.remove(me)
            if not (gathering.is_complete or gathering.ranks):
                del self._open[address]
        return gathering

"""Which pool of a file each name in a pasted status stands for, and where the two disagree."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from fakecluster.analysis.explain.shapes import amount_text
from fakecluster.record.explanation import some_of
from fakecluster.record.pasted import PastedStatus
from fakecluster.spec.pools import ClusterSpec, Pool


class PoolNames:
    """A name that matches no pool stands for itself."""

    def __init__(self, status: PastedStatus, spec: ClusterSpec) -> None:
        self._status, self._spec = status, spec
        self._pools = {pool.name: pool for pool in (spec.head, *spec.pools)}
        lists = (status.alive, status.booting, status.launching, status.failed_launches)
        names = dict.fromkeys(name for each in lists for name in each)
        self._matched = {name: name for name in names if name in self._pools}
        self._strangers = [name for name in names if name not in self._pools]
        for alike in (self._spelled_alike, self._is_head, self._sized_alike):
            for name in (name for name in self._strangers if name not in self._matched):
                free = (p for p in self._pools.values() if p.name not in self._matched.values())
                if len(found := [pool for pool in free if alike(name, pool)]) == 1:
                    self._matched[name] = found[0].name

    def __getitem__(self, name: str) -> str:
        return self._matched.get(name, name)

    def resources(self, name: str) -> dict[str, float]:
        """What the file gives a running node of it."""
        pool = self._pools.get(self[name])
        return self._spec.as_running(pool).ray_resources if pool else {}

    def disagreements(self) -> Iterator[str]:
        for name in (name for name in self._strangers if name in self._matched):
            yield f'The file has no pool "{name}"; it is taken to be "{self[name]}".'
        if unknown := [f'"{name}"' for name in self._strangers if name not in self._matched]:
            known = some_of([f'"{name}"' for name in self._pools])
            yield (
                f"The file has no pool {some_of(unknown)}, only {known}. Unless it is the file "
                "that this cluster runs, the causes may be wrong."
            )
        elif self._status.usage.total and self._status.alive:
            yield from self._other_totals()
        counts = Counter[str]()
        for name, count in (self._status.alive + self._status.booting).items():
            counts[self[name]] += count
        for pool in self._spec.pools:
            count = counts[pool.name] - (pool.name == self._spec.head.name)
            has = f'The paste has {count:,} worker{"s" * (count != 1)} of pool "{pool.name}"'
            if self._spec.autoscaler:
                if count > pool.max_workers:
                    yield f"{has}, but the file allows {pool.max_workers:,}."
            elif counts and not unknown and count != pool.fixed_workers:
                yield f"{has}, but the file asks for {pool.fixed_workers:,}."

    def _spelled_alike(self, name: str, pool: Pool) -> bool:
        return _letters(name) == _letters(pool.name)

    def _is_head(self, name: str, pool: Pool) -> bool:
        is_alone = self._status.alive[name] == 1
        return pool.name == self._spec.head.name and is_alone and "head" in name.lower()

    def _sized_alike(self, name: str, pool: Pool) -> bool:
        """By a node's own section, or else by what the other pools leave of the totals."""
        status, count = self._status, self._status.alive[name]
        if not count or (pool.name == self._spec.head.name and count > 1):
            return False
        size = next((node.usage.total for node in status.nodes if node.pool == name), None)
        if size is None:
            others = self._totals(without=name)
            size = {each: (n - others[each]) / count for each, n in status.usage.total.items()}
        return countable(size) == countable(self.resources(pool.name))

    def _totals(self, without: str = "") -> Counter[str]:
        totals = Counter[str]()
        for name, count in self._status.alive.items():
            if name != without:
                totals.update({each: n * count for each, n in self.resources(name).items()})
        return totals

    def _other_totals(self) -> Iterator[str]:
        pasted, stated = countable(self._status.usage.total), countable(self._totals())
        for name in sorted({*pasted, *stated}):
            has, should = pasted.get(name, 0), stated.get(name, 0)
            if not math.isclose(has, should):
                yield (
                    f"The paste's nodes have {amount_text(name, has)} {name} in all, but by the "
                    f"file they have {amount_text(name, should)}."
                )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def countable(resources: Mapping[str, float]) -> dict[str, float]:
    """Without what Ray measures for itself, or shows only with -v."""
    return {
        name: round(amount, 4)
        for name, amount in resources.items()
        if amount and not name.endswith("memory") and ":" not in name
    }

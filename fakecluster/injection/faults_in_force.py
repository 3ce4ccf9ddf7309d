"""What the lasting faults do to a cloud and a configuration, whichever backend asks."""

from __future__ import annotations

import contextlib
import dataclasses
import random
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from fakecluster.spec import faults
from fakecluster.spec.pools import ClusterSpec, Pool

F = TypeVar("F", bound=faults.Fault)


class CloudRefusal(Exception):
    """What an injected fault makes the cloud answer."""

    def __init__(self, category: str, description: str) -> None:
        super().__init__(f"{category}: {description}")
        self.category = category
        self.description = description


class FaultsInForce(list[faults.Fault]):
    def of(self, kind: type[F], pool: str | None = None) -> list[F]:
        """The faults of one kind that name this pool, or no pool."""
        found = [fault for fault in self.copy() if isinstance(fault, kind)]
        return [fault for fault in found if getattr(fault, "pool", None) in (None, pool)]

    def stockout(self, pool: str) -> CloudRefusal | None:
        for stockout in self.of(faults.Stockout, pool):
            return CloudRefusal(stockout.reason, f'no capacity for pool "{pool}" (stockout)')
        return None

    def over_quota(
        self, pool: str, workers: Iterable[str], spec: ClusterSpec | None = None
    ) -> CloudRefusal | None:
        """The refusal if one more worker would pass a quota, or a cap of `spec`.

        `workers` has the pool of each that runs.
        """
        quotas = self.of(faults.Quota, pool)
        running = list(workers) if quotas or (spec and spec.max_resources) else []
        if spec and (name := spec.passed_cap(Counter([*running, pool]))):
            cap = f"{spec.max_resources[name]:g} {name}"
            return CloudRefusal("QuotaExceeded", f"it would pass the cluster's cap of {cap}")
        for quota in quotas:
            if sum(quota.pool in (None, each) for each in running) >= quota.max_nodes:
                return CloudRefusal("QuotaExceeded", f"the quota of {quota.max_nodes} is used up")
        return None

    def boot_s(self, pool: Pool, jitter: random.Random) -> float | None:
        """The time from a launch until Ray joins, or None if it never does."""
        if self.of(faults.NeverJoins, pool.name):
            return None
        slow_s = sum(fault.extra_s for fault in self.of(faults.SlowLaunch, pool.name))
        jitters = self.of(faults.BootJitter, pool.name)
        return pool.boot_s + slow_s + sum(jitter.uniform(0, j.max_extra_s) for j in jitters)


def edited(spec: ClusterSpec, edits: Iterable[faults.ConfigChange]) -> ClusterSpec:
    """Apply the edits in order, but for those that cannot apply, as to a pool that has gone."""
    for edit in edits:
        spec = dataclasses.replace(edit, pools={}).applied_to(spec)
        for name, change in edit.pools.items():
            with contextlib.suppress(ValueError):
                spec = faults.ConfigChange({name: change}).applied_to(spec)
    return spec

"""The timing that real Ray leaves to chance, drawn from a seed for a step on the simulator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

from fakecluster.backends.protocol import RunningCluster
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.spec import faults

T = TypeVar("T")

_BOOT_S = 2.5  # about the longest that a real node takes to start on a busy machine
_WORKER_STARTS_S = (0, 1, 3)  # from an idle worker to a new one on a busy machine
# A driver reports its backlog, and a raylet its demand, once a second each.
_GAPS_S = (0, 0, 0, 0.05, 1, 2)


class Timing:
    """A step that is played as it is written. Real Ray brings its own timing."""

    worker_start_s: float = 0  # before a task that makes an object begins

    @contextlib.contextmanager
    def in_force(self, cluster: RunningCluster) -> Iterator[None]:
        yield

    def one_by_one(self, units: Iterable[T]) -> Iterator[T]:
        """The units of a step, each when it is its turn."""
        return iter(units)


class DrawnTiming(Timing):
    """Varies when a step begins, how long nodes and workers start, and its units' order."""

    _cluster: RunningCluster

    def __init__(self, seed: int) -> None:
        self._dice = stream(seed, "differential timing")
        self.worker_start_s = stream(seed, "differential workers").choice(_WORKER_STARTS_S)

    @contextlib.contextmanager
    def in_force(self, cluster: RunningCluster) -> Iterator[None]:
        self._cluster = cluster
        delays: list[faults.Fault] = [faults.BootJitter(None, self._dice.choice([0.1, 1]))]
        delays += [
            faults.SlowLaunch(pool.name, self._dice.uniform(0, _BOOT_S - 1))
            for pool in cluster.spec.pools
        ]
        with contextlib.ExitStack() as heal:
            for delay in delays:
                heal.callback(cluster.inject(delay, 0))
            cluster.advance(self._dice.uniform(0, cluster.spec.update_interval_s))
            yield

    def one_by_one(self, units: Iterable[T]) -> Iterator[T]:
        shuffled = list(units)
        self._dice.shuffle(shuffled)
        late = self._dice.randrange(1, len(shuffled)) if len(shuffled) > 1 else None
        for index, unit in enumerate(shuffled):
            if index == late:
                self._cluster.advance(self._dice.choice(_GAPS_S))
            yield unit

"""Names slow ranks and slow links.

Ranks are compared within one step, so that a long step does not make a slow rank, and within one
stage, so that a heavy stage does not. Long communication accuses nobody: it is mostly waiting.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fakecluster.record.step_trace import TRANSPORTS, StepRank, StepTrace
from fakecluster.steps.diagnosis import THRESHOLD, Spread, Traffic, bandwidths, spreads, traffic

SLOW_RANK = "slow_rank"
SLOW_LINK = "slow_link"

# A device this much slower than its peers is at fault, even if compute is little of the step.
_PLAINLY_SLOW_FACTOR = 1.5


@dataclass(frozen=True)
class Finding:
    """A rank that fell behind its peers. Both values are means over `steps`."""

    kind: str
    rank: int
    quantity: str  # "compute" or "free" in microseconds; "RDMA" or "SDMA" in GB/s
    steps: tuple[int, ...]
    value: float
    peer_value: float


class _Lag(NamedTuple):
    key: StepRank
    quantity: str
    value: float
    peer_value: float


@dataclass(frozen=True)
class Diagnosis:
    """A trace, and all that follows from it."""

    trace: StepTrace
    traffic: Traffic
    spreads: list[Spread]
    findings: list[Finding]  # slow ranks and then slow links, the worst of each first


def diagnose(trace: StepTrace, threshold: float = THRESHOLD) -> Diagnosis:
    moved = traffic(trace)
    findings = _by_rank(SLOW_RANK, _time_lags(trace, threshold))
    findings += _by_rank(SLOW_LINK, _link_lags(moved, threshold))
    return Diagnosis(trace, moved, spreads(trace, moved, threshold), findings)


def _time_lags(trace: StepTrace, threshold: float) -> Iterator[_Lag]:
    stage_of = {rank: number for number, ranks in enumerate(trace.stages) for rank in ranks}
    peer_groups = defaultdict(list)
    for key, time in trace.times.items():
        peer_groups[key.step, stage_of.get(key.rank)].append((key, time))
    for peers in peer_groups.values():
        times = [time for _, time in peers]
        allowance_us = threshold * statistics.fmean(time.duration_us for time in times)
        # Peers do equal work, so the quickest is the norm even if most are slow. One that
        # computed nothing is no peer.
        compute_us = min((time.compute_us for time in times if time.compute_us), default=0)
        # Free time varies a good deal among healthy ranks, so here the middle is the norm.
        free_us = statistics.median_low(time.free_us for time in times)
        plainly_slow_us = compute_us * max(_PLAINLY_SLOW_FACTOR, 1 + threshold)
        for key, time in peers:
            plainly_slow = time.compute_us >= plainly_slow_us > 0
            if plainly_slow or time.compute_us - compute_us > allowance_us:
                yield _Lag(key, "compute", time.compute_us, compute_us)
            if time.free_us - free_us > allowance_us:
                yield _Lag(key, "free", time.free_us, free_us)


def _link_lags(moved: Traffic, threshold: float) -> Iterator[_Lag]:
    for transport in TRANSPORTS:
        steps: dict[int, dict[StepRank, float]] = defaultdict(dict)
        for key, rate in bandwidths(moved, transport).items():
            steps[key.step][key] = rate
        for rates in steps.values():
            best, mean = max(rates.values()), statistics.fmean(rates.values())
            for key, rate in rates.items():
                if rate < best and (best - rate) / mean >= threshold:
                    yield _Lag(key, transport, rate, best)


def _by_rank(kind: str, lags: Iterable[_Lag]) -> list[Finding]:
    grouped = defaultdict(list)
    for lag in lags:
        grouped[lag.key.rank, lag.quantity].append(lag)
    found = [
        Finding(
            kind,
            rank,
            quantity,
            steps=tuple(sorted(lag.key.step for lag in own)),
            value=statistics.fmean(lag.value for lag in own),
            peer_value=statistics.fmean(lag.peer_value for lag in own),
        )
        for (rank, quantity), own in sorted(grouped.items())
    ]
    return sorted(found, key=lambda one: -abs(one.value - one.peer_value) * len(one.steps))

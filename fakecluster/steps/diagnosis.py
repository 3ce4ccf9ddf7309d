"""Totals over a step trace: bandwidths, the operation index and the spread of each quantity."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fakecluster.record.step_trace import TRANSPORTS, Operation, StepRank, StepTrace, Transfer

THRESHOLD = 0.05
TIME_QUANTITIES = ("compute", "communication", "free")  # in the order of StepTime's fields

Values = Mapping[StepRank, float]
Traffic = Mapping[StepRank, Mapping[str, Transfer]]
OperationIndex = dict[str, dict[str, dict[int, list[Operation]]]]


@dataclass(frozen=True)
class Spread:
    """How one quantity varies, with all steps and ranks pooled."""

    quantity: str  # one of TIME_QUANTITIES in microseconds, or of TRANSPORTS in GB/s
    stage: int | None  # None: the whole cluster
    mean: float
    minimum: float
    maximum: float
    flagged: bool  # the gap matters: to the step for a time, to the mean for a bandwidth
    # Where the extremes are, unless they are within the threshold of each other.
    minimum_at: StepRank | None
    maximum_at: StepRank | None


def traffic(trace: StepTrace) -> Traffic:
    """What each rank moved in each step, by transport."""
    grouped: dict[StepRank, list[Operation]] = defaultdict(list)
    for operation in trace.operations:
        grouped[StepRank(operation.step, operation.rank)].append(operation)
    return {
        key: {name: _total([op.transfers[name] for op in grouped[key]]) for name in TRANSPORTS}
        for key in sorted(grouped)
    }


def _total(transfers: list[Transfer]) -> Transfer:
    return Transfer(*map(math.fsum, zip(*transfers, strict=True)))


def bandwidths(moved: Traffic, transport: str) -> Values:
    """GB/s of the ranks that used the transport. One that sent nothing is not a slow link."""
    rates = {key: transfers[transport].gb_per_s for key, transfers in moved.items()}
    return {key: rate for key, rate in rates.items() if rate > 0}


def times_us(trace: StepTrace, quantity: str) -> Values:
    position = TIME_QUANTITIES.index(quantity)
    return {key: time[position] for key, time in trace.times.items()}


def by_rank(values: Values) -> dict[int, float]:
    """Each rank's mean over its steps."""
    grouped = defaultdict(list)
    for key, value in values.items():
        grouped[key.rank].append(value)
    return {rank: statistics.fmean(grouped[rank]) for rank in sorted(grouped)}


def operation_index(operations: Iterable[Operation]) -> OperationIndex:
    """Each rank's record, by group, operation name and step."""
    index: OperationIndex = {}
    for operation in operations:
        steps = index.setdefault(operation.group, {}).setdefault(operation.name, {})
        steps.setdefault(operation.step, []).append(operation)
    return index


def spreads(trace: StepTrace, moved: Traffic, threshold: float = THRESHOLD) -> list[Spread]:
    """The times over the cluster and within each stage, then the bandwidths."""
    keys_of_rank = defaultdict(list)
    for key in trace.times:
        keys_of_rank[key.rank].append(key)
    scopes: dict[int | None, list[StepRank]] = {None: list(trace.times)}
    for number, ranks in enumerate(trace.stages):
        scopes[number] = [key for rank in ranks for key in keys_of_rank[rank]]
    found = []
    for stage, keys in scopes.items():
        if not keys:
            continue
        step_us = statistics.fmean(trace.times[key].duration_us for key in keys)
        for position, quantity in enumerate(TIME_QUANTITIES):
            values = {key: trace.times[key][position] for key in keys}
            found.append(_spread(quantity, stage, values, step_us, threshold))
    for transport in TRANSPORTS:
        if rates := bandwidths(moved, transport):
            mean = statistics.fmean(rates.values())
            found.append(_spread(transport, None, rates, mean, threshold))
    return found


def _spread(
    quantity: str, stage: int | None, values: Values, scale: float, threshold: float
) -> Spread:
    ordered = sorted(values)  # ties go to the lowest step, then the lowest rank
    lowest, highest = min(ordered, key=values.__getitem__), max(ordered, key=values.__getitem__)
    mean, gap = statistics.fmean(values.values()), values[highest] - values[lowest]
    apart = mean > 0 and gap / mean >= threshold
    return Spread(
        quantity,
        stage,
        mean,
        values[lowest],
        values[highest],
        flagged=scale > 0 and gap / scale > threshold,
        minimum_at=lowest if apart else None,
        maximum_at=highest if apart else None,
    )

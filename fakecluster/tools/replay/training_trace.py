"""The step trace that a profiler would have recorded of a simulated training."""

from __future__ import annotations

from collections.abc import Iterator

from fakecluster.record.step_trace import (
    RDMA,
    SDMA,
    TRANSPORTS,
    Operation,
    StepRank,
    StepTime,
    StepTrace,
    Transfer,
)
from fakecluster.tools.replay.training_progress import Stretch, TrainingProgress

MAX_RECORDS = 20_000  # of one rank in one step


def step_trace(progress: TrainingProgress, max_records: int = MAX_RECORDS) -> StepTrace:
    """The trace of the steps that counted, numbered from 1. A long training gives a sample."""
    training = progress.training
    ranks = tuple(range(training.ranks))
    group = str(ranks)
    times, operations = {}, []
    for stretch, step in _sample(progress, max(1, max_records // training.ranks)):
        plan, conditions = training.cycle[step % len(training.cycle)], stretch.conditions
        transport = RDMA if conditions.spans_nodes else SDMA
        start_us, step_us = stretch.start_of_ns(step) / 1000, stretch.duration_of_ns(step) / 1000
        free_us = _us(plan.free_s)
        slowdowns = zip(conditions.compute_slowdowns, conditions.exchange_slowdowns, strict=True)
        for rank, (compute_slowdown, link_slowdown) in enumerate(slowdowns):
            compute_us = _us(plan.compute_s * compute_slowdown)
            # Waiting for slower ranks is spent inside the collective operation.
            communication_us = max(0.0, round(step_us - compute_us - free_us, 3))
            times[StepRank(step + 1, rank)] = StepTime(compute_us, communication_us, free_us)
            transit_ms = _us(plan.communication_s * link_slowdown) / 1000
            sent = Transfer(plan.bytes_moved / 1e6, transit_ms)
            operations.append(
                Operation(
                    step=step + 1,
                    rank=rank,
                    group=group,
                    group_id="0",
                    name="allReduce",
                    start_us=start_us + free_us + compute_us,
                    elapsed_ms=communication_us / 1000,
                    transfers=dict.fromkeys(TRANSPORTS, Transfer()) | {transport: sent},
                )
            )
    return StepTrace(times, (ranks,), tuple(operations))


def _us(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _sample(progress: TrainingProgress, max_steps: int) -> Iterator[tuple[Stretch, int]]:
    """Evenly spaced steps, and the first after each change, so that no short fault is missed."""
    stretches = list(progress.kept_stretches())
    stride = 1
    if progress.kept_steps > max_steps:
        stride = -(-progress.kept_steps // max(1, max_steps - len(stretches)))
    for stretch, steps in stretches:
        for step in steps[::stride]:
            yield stretch, step

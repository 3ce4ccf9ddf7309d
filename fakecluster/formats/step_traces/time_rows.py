"""The table of step times, which has the same rows in CSV and in SQLite."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator

from fakecluster.formats.step_traces.fields import RANK_ROW, STAGE_ROW
from fakecluster.record.step_trace import NO_STEP, StepRank, StepTime, StepTrace


class TimeRows:
    """Collects rows. Those of one step and rank add up, and each stage is kept once."""

    def __init__(self) -> None:
        self._times: dict[StepRank, StepTime] = {}
        self._stages: set[tuple[int, ...]] = set()

    def add_rank(self, key: StepRank, time: StepTime) -> None:
        earlier = self._times.get(key)
        self._times[key] = StepTime(*map(operator.add, earlier, time)) if earlier else time

    def add_stage(self, ranks: tuple[int, ...]) -> None:
        self._stages.add(ranks)

    def trace(self) -> StepTrace:
        return StepTrace(dict(sorted(self._times.items())), tuple(sorted(self._stages)))


def rows_to_write(trace: StepTrace) -> Iterator[tuple[object, ...]]:
    """Yields rows of step, type, index and nine times, with no overlap, bubble or preparation."""
    for step, keys in itertools.groupby(sorted(trace.times), key=lambda key: key.step):
        label = "" if step == NO_STEP else str(step)
        columns = {key.rank: _columns(trace.times[key]) for key in keys}
        for rank, own in columns.items():
            yield label, RANK_ROW, str(rank), *own
        for stage in trace.stages:
            if members := [columns[rank] for rank in stage if rank in columns]:
                yield label, STAGE_ROW, str(stage), *map(max, zip(*members, strict=True))


def _columns(time: StepTime) -> tuple[float, ...]:
    compute, communication, free = time
    return compute, communication, 0, communication, free, time.duration_us, 0, communication, 0

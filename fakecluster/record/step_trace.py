"""Where the ranks of a training run spent their time, step by step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

NO_STEP = -1  # the profiler did not number its steps
POINT_TO_POINT = "p2p"
RDMA = "RDMA"  # between nodes
SDMA = "SDMA"  # within a node
TRANSPORTS = (RDMA, SDMA)

_MIN_TRANSIT_MS = 1e-15


class StepRank(NamedTuple):
    step: int
    rank: int

    def __str__(self) -> str:
        return f"{self.step}_{self.rank}"


class StepTime(NamedTuple):
    """One rank's step. Communication that overlaps compute counts as compute."""

    compute_us: float
    communication_us: float
    free_us: float

    @property
    def duration_us(self) -> float:
        return self.compute_us + self.communication_us + self.free_us


class Transfer(NamedTuple):
    """Data moved over one transport. A MB is 10^6 bytes."""

    size_mb: float = 0.0
    time_ms: float = 0.0

    @property
    def gb_per_s(self) -> float:
        return self.size_mb / self.time_ms if self.time_ms >= _MIN_TRANSIT_MS else 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    """One rank's part in one communication operation."""

    step: int
    rank: int
    group: str  # its ranks, such as "(0, 1)", or POINT_TO_POINT
    group_id: str
    name: str
    start_us: float
    elapsed_ms: float
    transfers: Mapping[str, Transfer]  # one for each of TRANSPORTS

    @property
    def transit_ms(self) -> float:
        return min(self.elapsed_ms, sum(transfer.time_ms for transfer in self.transfers.values()))

    @property
    def wait_ms(self) -> float:
        return self.elapsed_ms - self.transit_ms

    @property
    def wait_ratio(self) -> float:
        return self.wait_ms / self.elapsed_ms if self.elapsed_ms else 0.0


@dataclass(frozen=True)
class StepTrace:
    """A whole trace. A stage is the ranks that run one section of a pipeline."""

    times: Mapping[StepRank, StepTime]
    stages: tuple[tuple[int, ...], ...] = ()
    operations: tuple[Operation, ...] = ()


def step_label(step: int) -> str:
    """The step as communication records spell it."""
    return "step" if step == NO_STEP else f"step{step}"

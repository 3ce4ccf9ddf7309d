"""A training job: a gang of ranks that go through the same steps in lockstep."""

from __future__ import annotations

from dataclasses import dataclass

MAX_RANKS = 4096
MAX_STEPS = 10**9
STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")  # Ray's, for placement groups
DEFAULT_BYTES_PER_S = 10**10  # sizes an exchange of which only the time is known


@dataclass(frozen=True)
class StepPlan:
    """What each rank does in one step on healthy nodes: wait for its host, compute, exchange."""

    compute_s: float
    communication_s: float = 0
    free_s: float = 0
    exchange_bytes: int | None = None

    @property
    def duration_s(self) -> float:
        return self.compute_s + self.communication_s + self.free_s

    @property
    def bytes_moved(self) -> float:
        if self.exchange_bytes is None:
            return self.communication_s * DEFAULT_BYTES_PER_S
        return self.exchange_bytes


@dataclass(frozen=True, kw_only=True)
class Training:
    """A job's training steps. Each rank asks for the job's resources."""

    ranks: int
    steps: int
    cycle: tuple[StepPlan, ...]  # repeated until there are `steps`
    strategy: str = "PACK"
    checkpoint_every: int | None = None  # steps
    checkpoint_s: float = 0
    restart_s: float = 0
    trace_files: tuple[str, ...] = ()  # where `cycle` came from, so that no output replaces them

    def checkpoints_before(self, step: int) -> int:
        """How many are written before this step, counted from 0. None follows the last step."""
        return min(step, self.steps - 1) // self.checkpoint_every if self.checkpoint_every else 0

    @property
    def healthy_duration_s(self) -> float:
        cycles, rest = divmod(self.steps, len(self.cycle))
        durations_s = [plan.duration_s for plan in self.cycle]
        writing_s = self.checkpoints_before(self.steps) * self.checkpoint_s
        return cycles * sum(durations_s) + sum(durations_s[:rest]) + writing_s

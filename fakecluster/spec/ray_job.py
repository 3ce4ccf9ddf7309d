"""When a RayJob fails for being late, and what KubeRay deletes after it."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class JobOutcome(enum.Enum):
    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    LATE = enum.auto()  # the RayJob has failed at its deadline, and Ray's job still runs


@dataclass(frozen=True)
class Deletion:
    """The cluster, or only its workers, go `after_s` after the job has ended in this way."""

    outcome: JobOutcome
    after_s: float
    keeps_head: bool = False


@dataclass(frozen=True)
class RayJob:
    """The end of a RayJob. Its deadline counts from the start of the cluster."""

    deadline_s: float | None = None
    deletions: tuple[Deletion, ...] = ()

    def deletions_after(self, outcome: JobOutcome) -> list[Deletion]:
        """In the order in which they happen."""
        own = (each for each in self.deletions if each.outcome is outcome)
        return sorted(own, key=lambda each: each.after_s)

"""What `fakecluster check` has to say about a cluster."""

from __future__ import annotations

from dataclasses import dataclass

from fakecluster.errors import Problem

FINDING, NOTE = "finding", "note"  # only a finding fails the check

CODES = (
    "minimums-past-maximum",
    "capped-pool",
    "never-chosen",
    "ignored-by-v1",
    "below-minimum",
    "no-scale-up",
    "no-scale-down",
    "autoscaler-error",
    "unfit-replica",
    "unfit-service",
    "unfit-entrypoint",
    "unfit-pod",
    "over-quota",
    "refused-by-operator",
    "refused-by-kubernetes",
    "refused-by-kueue",
    "refused-by-ray",
)


@dataclass(frozen=True)
class Remark:
    """A finding or a note. `code` is one of CODES, or empty for a note that only informs."""

    level: str
    code: str
    problem: Problem
    pool: str | None = None

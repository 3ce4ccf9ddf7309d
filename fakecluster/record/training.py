"""What became of a training job. These fields are keys of a saved run, as those of run.py are."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TrainingRecord:
    steps: int
    finished_steps: int
    lost_steps: int  # begun, and undone by the loss of a node
    rank_nodes: tuple[str, ...]  # in the last attempt; empty if it never started

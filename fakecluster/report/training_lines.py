"""A run's training jobs in words."""

from __future__ import annotations

from collections import defaultdict

from fakecluster.formats.values import printable
from fakecluster.record.run import RunRecord, TrainingRecord
from fakecluster.report.numbering import numbered

_MAX_JOBS = 10
_MAX_NODES = 16


def training_lines(record: RunRecord) -> list[str]:
    """How far each came, and which node had which ranks."""
    lines = [
        printable(f"Training {job.name}: {_describe(job.training)}.", 2000)
        for job in record.jobs
        if job.training
    ]
    more = len(lines) - _MAX_JOBS
    return lines[:_MAX_JOBS] + ([f"{more:,} more trainings are in --json."] if more > 0 else [])


def _describe(training: TrainingRecord) -> str:
    progress = f"{training.finished_steps:,} of {training.steps:,} steps"
    if training.lost_steps:
        progress += f", {training.lost_steps:,} lost to restarts"
    ranks_on = defaultdict(list)
    for rank, node in enumerate(training.rank_nodes):
        ranks_on[node].append(rank)
    places = [f"{numbered('rank', ranks)} on {node}" for node, ranks in ranks_on.items()]
    if len(places) > _MAX_NODES:
        places = [f"{len(training.rank_nodes):,} ranks on {len(places):,} nodes"]
    return "; ".join([progress, *places])

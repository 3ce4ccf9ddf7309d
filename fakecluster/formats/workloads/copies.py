"""Limits on what a few lines of a workload may stand for, through `count` and `nodes`."""

from __future__ import annotations

from fakecluster.formats.source import MAX_BYTES
from fakecluster.spec.workload import MAX_JOBS, Job

_BYTES_PER_ENTRY = 4  # the least that a resource or a label takes in a file


class CopyBudget:
    """Adds up a workload's jobs before their copies are made."""

    def __init__(self) -> None:
        self._jobs = self._bytes = 0

    def excess(self, job: Job, count: int) -> str | None:
        """Add `count` copies of the job. Returns the limit that they pass, if any."""
        entries = len(job.resources) + len(job.label_selector)
        self._jobs += count * job.nodes
        self._bytes += count * (len(job.name) + _BYTES_PER_ENTRY * entries)
        if self._jobs > MAX_JOBS:
            return f"the workload passes the limit of {MAX_JOBS:,} jobs."
        if self._bytes > MAX_BYTES:
            return f"written out, the copies pass the limit of {MAX_BYTES // 2**20} MiB."
        return None

"""What any workload file may say in a way that is easy to misread."""

from __future__ import annotations

import dataclasses
from datetime import datetime, timezone

from fakecluster.formats.values import quoted
from fakecluster.spec.workload import EARLIEST_DATE_S, Workload

_LEAST_LIKELY_MEMORY_BYTES = 10**6


def from_first_arrival(workload: Workload) -> Workload:
    """Dates become times since the first of them, so that no head is billed from 1970."""
    dates_s = [job.at_s for job in workload.jobs if job.at_s >= EARLIEST_DATE_S]
    if not dates_s:
        return workload
    origin_s = min(dates_s)

    def moved(time_s: float) -> float:
        return max(0.0, round(time_s - origin_s, 6)) if time_s >= EARLIEST_DATE_S else time_s

    jobs = tuple(
        dataclasses.replace(
            job, at_s=moved(job.at_s), deadline_s=job.deadline_s and moved(job.deadline_s)
        )
        for job in workload.jobs
    )
    faults = tuple(dataclasses.replace(each, at_s=moved(each.at_s)) for each in workload.faults)
    date = datetime.fromtimestamp(origin_s, timezone.utc)
    notes = (*workload.notes, f"The run starts at the first arrival, {date:%Y-%m-%d %H:%M:%S}.")
    return dataclasses.replace(workload, jobs=jobs, faults=faults, origin_s=origin_s, notes=notes)


def with_memory_warning(workload: Workload) -> Workload:
    for job in workload.jobs:
        if 0 < (size := job.memory_bytes) < _LEAST_LIKELY_MEMORY_BYTES:
            note = (
                f"Job {quoted(job.name)} asks for only {size:,} bytes of memory. A number without "
                f"a unit is bytes: did you mean {size}{'GB' if size < 1000 else 'MB'}?"
            )
            return dataclasses.replace(workload, notes=(*workload.notes, note))
    return workload

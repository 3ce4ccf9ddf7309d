"""What any workload file may say in a way that is easy to misread."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone

from fakecluster.errors import InputError, Problem
from fakecluster.formats.times import SHEET_DAYS
from fakecluster.formats.values import quoted
from fakecluster.spec.workload import EARLIEST_DATE_S, Job, Workload

_LEAST_LIKELY_MEMORY_BYTES = 10**6


def from_first_arrival(workload: Workload, source: str) -> Workload:
    """Turn dates into times since the first of them, so that no head is billed from 1970."""
    dates_s = [job.at_s for job in workload.jobs if job.at_s >= EARLIEST_DATE_S]
    if not dates_s:
        _refuse_dates(workload, source)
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


def _refuse_dates(workload: Workload, source: str) -> None:
    """A deadline or a fault with a date would never come in a run that has none."""
    times_s = (*(job.deadline_s for job in workload.jobs), *(f.at_s for f in workload.faults))
    if any(time_s and time_s >= EARLIEST_DATE_S for time_s in times_s):
        cause = "a deadline or a fault has a date, but no job arrives at one."
        remedy = "Give dates for all, or times since the start of the run."
        raise InputError(Problem(source, cause, remedy))


def with_warnings(workload: Workload) -> Workload:
    return dataclasses.replace(workload, notes=(*workload.notes, *_warnings(workload.jobs)))


def _warnings(jobs: Sequence[Job]) -> Iterator[str]:
    if job := next((j for j in jobs if 0 < j.memory_bytes < _LEAST_LIKELY_MEMORY_BYTES), None):
        size = job.memory_bytes
        yield (
            f"Job {quoted(job.name)} asks for only {size:,} bytes of memory. A number without "
            f"a unit is bytes: did you mean {size}{'GB' if size < 1000 else 'MB'}?"
        )
    if any(job.at_s % 1 for job in jobs) and all(int(job.at_s) in SHEET_DAYS for job in jobs):
        yield (
            f"Arrivals such as {jobs[0].at_s:g} are read as seconds. If they are a spreadsheet's "
            "dates, format the column as dates and save it again."
        )

"""A run in a few figures, and the spread of those figures over several runs."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from fakecluster.analysis.cost import (
    billed_machines,
    cost_usd,
    fleet_by_type,
    idle_cost_usd,
    leaves_out_head,
    life_s,
    machine_counts,
    machines_in_total,
    node_seconds,
    unpriced_workers,
    utilization,
)
from fakecluster.record.events import FAULT_MISSED
from fakecluster.record.run import JobRecord, Recorded, RunRecord, ServeRecord
from fakecluster.spec.workload import Workload

Summary = dict[str, Any]

_DIGITS = 9  # the clock counts nanoseconds
_SPREAD = ("min", "max", "stdev", "ci95")
_JOB_FIELDS = [field.name for field in dataclasses.fields(JobRecord) if field.name != "training"]


def summarize(record: RunRecord) -> Summary:
    """The figures that the simulation determines: the same on every machine, and valid as JSON.

    A failed run has not done the work, so it has no cost or makespan to set beside another's.
    """
    workers = machine_counts(machine for machine in record.machines if not machine.is_head)
    waits_s = sorted(job.wait_s for job in record.jobs if job.ready_s is not None)
    finishes_s = [job.finish_s for job in record.jobs if job.finish_s is not None]
    missed_faults = sum(event.kind == FAULT_MISSED for event in record.events)
    served = {each.deployment: _served(each) for each in record.serve}
    priced = machines_in_total(record)
    machine_seconds = {
        name: round(life_s(machines, record), _DIGITS)
        for name, machines in fleet_by_type(record).items()
    }
    totals = {
        "makespan_s": max((*finishes_s, *(each.finish_s for each in record.serve)), default=0.0),
        "cost_usd": _rounded(cost_usd(priced, record)) if priced else None,
        "idle_cost_usd": _rounded(idle_cost_usd(priced, record)) if priced else None,
    }
    return {
        **(dict.fromkeys(totals) if record.failure else totals),
        "billed_hours": round(life_s(billed_machines(record), record) / 3600, _DIGITS),
        **({"machine_seconds": machine_seconds} if machine_seconds else {}),
        "node_seconds": {pool: round(s, _DIGITS) for pool, s in node_seconds(record).items()},
        "utilization": utilization(record.usage),
        **_waits(waits_s),
        "peak_workers": max(count for _, count in workers),
        "final_workers": workers[-1][1],
        "launches": sum(not machine.is_head for machine in record.machines),
        "finished_jobs": len(finishes_s),
        "unfinished_jobs": len(record.jobs) - len(finishes_s),
        "restarts": sum(max(job.attempts - 1, 0) for job in record.jobs),
        "missed_deadlines": sum(map(missed_deadline, record.jobs)),
        "end_s": record.end_s,
        **({"missed_faults": missed_faults} if missed_faults else {}),
        **({"serve": served} if served else {}),
        **({"recorded": dataclasses.asdict(record.recorded)} if record.recorded else {}),
    }


def _served(served: ServeRecord) -> Summary:
    figures: Summary = {
        "requests": served.requests,
        "failed": served.failed,
        "peak_replicas": max((count for _, count in served.replicas), default=0),
        "latency_s": dict(served.latency_s),
    }
    if served.latency_of_all_s:  # which an older saved run lacks, as it does its limit
        figures["latency_of_all_s"] = dict(served.latency_of_all_s)
        figures["limited_by"] = served.limit and served.limit.cause
        figures["limiting_deployment"] = served.limit and served.limit.deployment
    if served.slo:
        figures["within_slo"] = round(served.slo.share_within, _DIGITS)
        figures["missed_minutes"] = len(served.slo.missed_minutes_s)
    return figures


def _rounded(usd: float | None) -> float | None:
    return None if usd is None else round(usd, _DIGITS)


def caveats(record: RunRecord) -> dict[str, Any]:
    """What the figures leave out or rest on, as JSON."""
    return {
        "unpriced_pools": unpriced_workers(record),
        "cost_leaves_out_head": leaves_out_head(record),
        "assumptions": [dataclasses.asdict(each) for each in record.assumptions],
    }


def _waits(ordered_s: Sequence[float]) -> Summary:
    return {
        "wait_s": {
            name: round(percentile(ordered_s, percent), _DIGITS)
            for name, percent in (("p50", 50), ("p95", 95), ("max", 100))
        },
        "mean_wait_s": round(statistics.fmean(ordered_s or [0]), _DIGITS),
    }


def as_recorded(workload: Workload) -> Recorded | None:
    """What happened to the jobs that are replayed, if they come from Ray's export."""
    past = [(j, j.history.wait_s) for j in workload.jobs if j.history and j.history.has_started]
    if not past:
        return None
    makespan_s = max(job.at_s + wait_s + job.duration_s for job, wait_s in past)
    return Recorded(round(makespan_s, 3), **_waits(sorted(wait_s for _, wait_s in past)))


def job_rows(record: RunRecord) -> list[dict[str, Any]]:
    return [
        {name: getattr(job, name) for name in _JOB_FIELDS}
        | ({"training": dataclasses.asdict(job.training)} if job.training else {})
        for job in record.jobs
    ]


def missed_deadline(job: JobRecord) -> bool:
    return job.deadline_s is not None and (job.finish_s is None or job.finish_s > job.deadline_s)


def percentile(ordered: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that occurred; 0 if there is none."""
    return ordered[max(math.ceil(len(ordered) * percent / 100) - 1, 0)] if ordered else 0.0


def mean_and_spread(summaries: Sequence[Mapping[str, Any]]) -> tuple[Summary, Summary]:
    """Each figure's mean, and its spread, both shaped like a summary.

    A spread has `min`, `max`, `stdev` and `ci95`: half the width of the mean's 95% interval.
    In place of a mean, a name has its commonest value.
    """
    means: Summary = {}
    spreads: Summary = {}
    for key, first in {key: x for summary in summaries for key, x in summary.items()}.items():
        values = [summary.get(key, 0) for summary in summaries]
        if isinstance(first, Mapping):
            means[key], spreads[key] = mean_and_spread([value or {} for value in values])
        elif any(isinstance(value, str) for value in values):
            means[key], spreads[key] = statistics.mode(values), dict.fromkeys(_SPREAD)
        elif None in values:  # a mean of the runs that did not fail would flatter
            means[key], spreads[key] = None, dict.fromkeys(_SPREAD)
        else:
            means[key] = round(statistics.mean(values), _DIGITS)
            stdev = round(statistics.stdev(values), _DIGITS) if len(values) > 1 else 0.0
            ci95 = (
                round(_t95(len(values) - 1) * stdev / len(values) ** 0.5, _DIGITS) if stdev else 0.0
            )
            spreads[key] = {"min": min(values), "max": max(values), "stdev": stdev, "ci95": ci95}
    return means, spreads


def _t95(degrees: int) -> float:
    """Student's t for a two-sided 95% interval. Past the table, the series is within 0.2%."""
    table = (12.706, 4.303, 3.182, 2.776, 2.571)
    return table[degrees - 1] if degrees <= len(table) else 1.96 + 2.4 / degrees + 3 / degrees**2

"""What keeps the nearest result from meeting the expectations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fakecluster.analysis.expectations import Expectation
from fakecluster.report.figures import format_duration
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.many import Result
from fakecluster.tools.replay.scenario import Scenario

_ABOUT_MONEY = ("cost_usd", "idle_cost_usd", "billed_hours", "node_seconds")
_ABOUT_ENDS = ("makespan_s", "end_s")
_ABOUT_WAITING = ("wait_s", "mean_wait_s", "missed_deadlines", *_ABOUT_ENDS)


def limits_of(
    scenario: Scenario, result: Result, expectations: Sequence[Expectation]
) -> Iterator[str]:
    """Each is a clause. A run that failed has none: its failure says why."""
    if result["failure"]:
        return
    unmet = [each for each in expectations if each.complaint(result["summary"])]
    for name in dict.fromkeys(each.path[1] for each in unmet if each.path[0] == "serve"):
        yield result["limits"].get(name, f"{name} has no queue, so its own work takes this long")
    if any(each.path[0] in _ABOUT_MONEY for each in unmet):
        yield "no setting that was tried is cheap enough and meets the other expectations"
    ends = [each for each in unmet if each.path[0] in _ABOUT_ENDS and "<" in each.comparison]
    jobs = scenario.work.jobs if isinstance(scenario.work, Workload) else ()
    last = max(jobs, key=lambda job: job.at_s + job.duration_s, default=None)
    if last and any(last.at_s + last.duration_s > each.limit for each in ends):
        earliest = format_duration(last.at_s + last.duration_s)
        yield f"the job {last.name} cannot end before {earliest}, on any cluster"
    elif any(each.path[0] in _ABOUT_WAITING for each in unmet):
        yield from _why_jobs_wait(scenario, result)


def _why_jobs_wait(scenario: Scenario, result: Result) -> Iterator[str]:
    spec, summary, peaks = scenario.spec, result["summary"], result["peak_nodes"]
    if not summary["wait_s"]["max"]:
        yield "no job waits, so the jobs' own arrivals, durations and needs take this long"
        return
    for pool in (each for each in spec.pools if each.name in peaks):
        if not spec.autoscaler:
            yield f"{pool.name} is fixed at {pool.fixed_workers:,}"
        elif peaks[pool.name] >= pool.max_workers:
            yield f"{pool.name} reaches its maximum of {pool.max_workers:,}"
        if spec.autoscaler and pool.boot_s:
            yield f"a new node of {pool.name} takes {format_duration(pool.boot_s)} to boot"
    if spec.max_workers and summary["peak_workers"] >= spec.max_workers:
        yield f"the cluster reaches its max_workers of {spec.max_workers:,}"

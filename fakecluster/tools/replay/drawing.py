"""Settles, from a run's seed, when jobs and requests arrive and how long they take."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from fakecluster.errors import InputError, Problem
from fakecluster.rayside.traffic.requests import Request
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.spec.chance import Rate
from fakecluster.spec.traffic import RequestLog, Traffic
from fakecluster.spec.workload import MAX_DEPENDENCIES, MAX_TIME_S, Job, Workload


def with_jobs_drawn(workload: Workload, seed: int) -> Workload:
    """The workload with no rate or spread left. Copies are named NAME-1, NAME-2 and so on."""
    if not any(job.rate or job.spread for job in workload.jobs):
        return workload
    copies = {job.name: _copies(job, seed) for job in workload.jobs if job.rate}

    def spelled_out(names: Iterable[str]) -> tuple[str, ...]:
        meant = ([job.name for job in copies[x]] if x in copies else [x] for x in names)
        return tuple(itertools.chain.from_iterable(meant))

    jobs, dependencies, durations = [], 0, stream(seed, "durations")
    for declared in workload.jobs:
        needs = spelled_out(declared.needs)
        for job in copies.get(declared.name, [declared]):
            duration_s = job.spread.draw_s(durations) if job.spread else job.duration_s
            jobs.append(dataclasses.replace(job, duration_s=duration_s, spread=None, needs=needs))
            dependencies += len(needs)
        if dependencies > MAX_DEPENDENCIES:
            cause = f"the workload passes the limit of {MAX_DEPENDENCIES:,} dependencies."
            remedy = "Join large groups through one empty job."
            raise InputError(Problem(workload.name, cause, remedy))
    targets = spelled_out(workload.targets)
    is_wanted = bool(targets or not workload.targets)  # no copy of any target may have arrived
    return dataclasses.replace(workload, jobs=tuple(jobs) * is_wanted, targets=targets)


def _copies(job: Job, seed: int) -> list[Job]:
    assert job.rate is not None
    times_s = job.rate.times_s(stream(seed, f"arrivals of {job.name}"))
    copies = [
        dataclasses.replace(job, name=f"{job.name}-{number}", at_s=job.at_s + at_s, rate=None)
        for number, at_s in enumerate(itertools.islice(times_s, job.most_copies), start=1)
    ]
    if copies and copies[-1].at_s > MAX_TIME_S:
        cause = "its copies arrive past the limit of 100 years."
        raise InputError(Problem(job.name, cause, "Raise its rate, or lower its count."))
    return copies


def drawn_requests(
    traffic: Traffic, workload: Workload, seed: int
) -> Iterator[tuple[float, Request]]:
    """When each request of an entry arrives, and all the work that it causes."""
    entries = {each.deployment: each for each in workload.traffic}
    chance = stream(seed, f"arrivals at {traffic.deployment}")
    latencies = stream(seed, f"latencies from {traffic.deployment}")
    log = traffic.arrivals if isinstance(traffic.arrivals, RequestLog) else RequestLog((), 0)
    rows = log.rows(chance, traffic.scale)
    if isinstance(traffic.arrivals, Rate):
        rows = ((at_s, 0) for at_s in traffic.arrivals.times_s(chance, traffic.scale))
    timeouts_s = (traffic.timeout_s, workload.service.request_timeout_s)
    outer_timeout_s = min(filter(None, timeouts_s), default=None)

    def request(name: str, row: int) -> Request:
        entry = entries[name]
        latency_s, timeout_s = entry.latency.draw_s(latencies), entry.timeout_s
        for column, each_s in entry.latency_per_s.items():
            latency_s += each_s * log.columns[column][row]
        if entry is traffic:
            timeout_s = outer_timeout_s
            if log.latencies_s and (own_s := log.latencies_s[row]) is not None:
                latency_s = own_s
        steps = (tuple(request(callee, row) for callee in step) for step in entry.calls)
        return Request(name, latency_s, timeout_s, tuple(steps))

    return ((at_s, request(traffic.deployment, row)) for at_s, row in rows)

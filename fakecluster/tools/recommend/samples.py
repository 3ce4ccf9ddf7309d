"""Other samples of the same kind of work, and harder conditions, to check a setting on."""

from __future__ import annotations

import dataclasses
import itertools
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fakecluster.spec.chance import Rate
from fakecluster.spec.settings import RunSettings
from fakecluster.spec.traffic import RequestLog, Traffic
from fakecluster.spec.workload import Job, Workload
from fakecluster.tools.replay.scenario import Scenario, Script

_BLOCK = 20  # gaps that are shuffled together. So few keep the rise and fall of a day


@dataclass(frozen=True)
class Sample:
    """Number 0 is the user's own run. `boot` and `load` are factors."""

    number: int = 0
    boot: float = 1
    load: float = 1

    def of(self, scenario: Scenario) -> Scenario:
        settings: RunSettings = {**scenario.settings}
        work = scenario.workload
        if self.number:
            settings["seed"] = scenario.seed + self.number
        if self.boot != 1:
            settings["boot_s"] = {
                pool.name: pool.boot_s * self.boot for pool in scenario.spec.pools
            }
        if isinstance(work, Workload) and self.number:
            work = _rearranged(work, random.Random(scenario.seed + self.number), scenario)
        if isinstance(work, Workload) and self.load != 1:
            work = _with_more_load(work, self.load)
        return dataclasses.replace(scenario, settings=settings, workload=work)


def new_arrivals(scenario: Scenario) -> str | None:
    """How another sample's arrivals come about: "shuffled" or "drawn". None if they stay."""
    if isinstance(work := scenario.workload, Script):
        return None
    if any(_rearranged(work, random.Random(seed), scenario) != work for seed in range(3)):
        return "shuffled"
    rates = [job.rate for job in work.jobs] + [each.arrivals for each in work.traffic]
    return "drawn" if any(isinstance(x, Rate) and not x.is_even for x in rates) else None


def can_add_load(scenario: Scenario) -> bool:
    """Copies of jobs would not run where targets say what does."""
    work = scenario.workload
    if isinstance(work, Script) or work.targets or scenario.settings.get("targets"):
        return False
    return _with_more_load(work, 2) != work


def _shuffled(times_s: Iterable[float], chance: random.Random) -> dict[float, float]:
    """A new time for each. Their order, their gaps and the first and the last stay as they are."""
    old = sorted(set(times_s))
    new = old[:1]
    for first in range(0, len(old) - 1, _BLOCK):
        block = old[first : first + _BLOCK + 1]
        gaps_s = [later - earlier for earlier, later in itertools.pairwise(block)]
        chance.shuffle(gaps_s)
        new += [*itertools.accumulate(gaps_s[:-1], initial=block[0])][1:] + block[-1:]
    return dict(zip(old, new, strict=True))


def _rearranged(work: Workload, chance: random.Random, scenario: Scenario) -> Workload:
    """A seed changes nothing in a record of arrivals, so the seed shuffles its gaps."""
    kept = {job.name for job in scenario.work.jobs} if isinstance(scenario.work, Workload) else ()
    # Jobs outside --from and --until must stay outside.
    moved = _shuffled((job.at_s for job in work.jobs if job.name in kept), chance)
    jobs = tuple(_moved(job, moved[job.at_s]) if job.name in kept else job for job in work.jobs)
    traffic = tuple(_with_log_rearranged(each, chance) for each in work.traffic)
    return dataclasses.replace(work, jobs=jobs, traffic=traffic)


def _moved(job: Job, at_s: float) -> Job:
    deadline_s = None if job.deadline_s is None else job.deadline_s + at_s - job.at_s
    return dataclasses.replace(job, at_s=at_s, deadline_s=deadline_s)


def _with_log_rearranged(traffic: Traffic, chance: random.Random) -> Traffic:
    if not isinstance(log := traffic.arrivals, RequestLog):
        return traffic
    times_s = tuple(map(_shuffled(log.times_s, chance).__getitem__, log.times_s))
    return dataclasses.replace(traffic, arrivals=dataclasses.replace(log, times_s=times_s))


def _with_more_load(work: Workload, factor: float) -> Workload:
    traffic = tuple(dataclasses.replace(each, scale=each.scale * factor) for each in work.traffic)
    jobs = [_at_higher_rate(job, factor) for job in work.jobs]
    listed = sorted((job for job in jobs if _can_be_copied(job)), key=lambda job: job.at_s)
    return dataclasses.replace(work, jobs=(*jobs, *_copies(listed, factor - 1)), traffic=traffic)


def _can_be_copied(job: Job) -> bool:
    return not (job.rate or job.done or job.inside or (job.bundles and job.history))


def _at_higher_rate(job: Job, factor: float) -> Job:
    if job.rate is None:
        return job
    steps = tuple((at_s, rate * factor) for at_s, rate in job.rate.steps)
    most = job.most_copies and round(job.most_copies * factor)
    return dataclasses.replace(
        job, rate=dataclasses.replace(job.rate, steps=steps), most_copies=most
    )


def _copies(jobs: Sequence[Job], share: float) -> list[Job]:
    """A second of that share of the jobs, evenly spread. Each comes halfway to the next job."""
    return [
        dataclasses.replace(_moved(job, (job.at_s + later.at_s) / 2), name=f"{job.name} (again)")
        for number, (job, later) in enumerate(itertools.pairwise([*jobs, *jobs[-1:]]))
        if math.ceil(round((number + 1) * share, 6)) > math.ceil(round(number * share, 6))
    ]

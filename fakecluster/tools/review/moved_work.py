"""Where Ray's autoscaler puts the same work, before and after a change."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from fakecluster.errors import InputError
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import quoted
from fakecluster.sim.world.kube.operator import SLICE_HEAD
from fakecluster.sim.world.nodes import OBJECT_STORE
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.workload import Workload
from fakecluster.tools.check.placing import PlacingTrial
from fakecluster.tools.review.changes import Change
from fakecluster.tools.work import Work

MOST_SHAPES = 20  # of a workload's, the most common
Landing = tuple[str | None, str]  # the pool, or else why there is none


def work_to_try(old: ClusterFile, new: ClusterFile, workload: Workload | None) -> list[Work]:
    return list({str(each): each for each in _probes(old, new, workload)}.values())


def landings(file: ClusterFile, works: Sequence[Work], seed: int) -> list[Landing]:
    """Each task is given alone to a cluster that has no workers."""
    spec = _emptied(file)
    try:
        return [_landing(spec, work, seed) for work in works]
    except InputError:  # Ray refuses the file, and `check` says so
        return []


def moved_work(
    trials: Iterable[tuple[Work, str, Landing]], heads: tuple[str, str]
) -> Iterator[Change]:
    """Each trial is some work, the pool that it had before, and where it lands now."""
    told = set()
    for work, was, (now, why_not) in trials:
        task = str(work).replace("1 task", "a task", 1)
        if not now and (was, why_not) not in told:
            told.add((was, why_not))
            text = f"{task} ran on {quoted(was)}, and no longer fits: {why_not}"
            yield Change("no-longer-fits", was, text)
        elif now and was != now and (was, now) != heads:
            text = f"{task} lands on {quoted(now)} instead of {quoted(was)}"
            yield Change("lands-elsewhere", now, text)


def _probes(old: ClusterFile, new: ClusterFile, workload: Workload | None) -> Iterator[Work]:
    """A little of each resource, each label, each whole node, and the user's own work."""
    spec = old.spec
    yield Work(tasks=[{"CPU": 1}])
    for pool in sorted((spec.head, *spec.pools), key=lambda pool: pool.name):
        whole = {
            name: amount
            for name, amount in pool.ray_resources.items()
            if amount and name != OBJECT_STORE and not SLICE_HEAD.fullmatch(name)
        }
        little = {"CPU": min(1, whole["CPU"])} if "CPU" in whole else {}
        for name in sorted(whole.keys() - {"CPU", "memory"}):
            yield Work(tasks=[{**little, name: min(1, whole[name])}])
        for key, value in sorted(pool.labels.items()) if spec.autoscaler != "v1" else ():
            yield Work(tasks=[little], labels={key: value})
        if whole:
            yield Work(tasks=[whole])
    for deployment in (*old.service.deployments, *new.service.deployments):
        yield from (Work(tasks=[need]) for need in deployment.needs())
    if workload:
        shapes = Counter(
            (tuple(workload.request(job).items()), tuple(job.label_selector.items()))
            for job in workload.jobs
            if not job.bundles
        )
        for (resources, labels), _ in shapes.most_common(MOST_SHAPES):
            yield Work(tasks=[{name: n for name, n in resources if n}], labels=dict(labels))


def _emptied(file: ClusterFile) -> ClusterSpec:
    spec = file.spec
    pools = [
        dataclasses.replace(
            pool,
            min_workers=0,
            boot_s=0,
            initial_workers=0
            if spec.autoscaler
            else min(pool.fixed_workers, spec.hosts_per_replica(pool.name)),
        )
        for pool in spec.pools
    ]
    return dataclasses.replace(spec, pools=tuple(pools))


def _landing(spec: ClusterSpec, work: Work, seed: int) -> Landing:
    outcome = PlacingTrial(spec, work, seed).run()
    causes = "; ".join(str(demand.cause) for demand in outcome.explanation.pending)
    return next(iter(outcome.placements[0].pools), None), causes

"""Where Ray's autoscaler puts the same work, before and after a change."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator

from fakecluster.errors import InputError
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import quoted
from fakecluster.sim.world.kube.operator import SLICE_HEAD
from fakecluster.sim.world.nodes import OBJECT_STORE
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.workload import Workload
from fakecluster.tools.check.placing import PlacingTrial
from fakecluster.tools.review.settings import Change
from fakecluster.tools.work import Work

MOST_SHAPES = 20  # of a workload's, the most common


def moved_work(
    old: ClusterFile, new: ClusterFile, workload: Workload | None, seed: int
) -> Iterator[Change]:
    """Each task is given alone to a cluster that has no workers."""
    before, after = _emptied(old), _emptied(new)
    told = set()
    for work in {str(each): each for each in _probes(old, new, workload)}.values():
        try:
            was, _ = _landing(before, work, seed)
            now, why_not = _landing(after, work, seed) if was else (None, "")
        except InputError:  # Ray refuses the file, and `check` says so
            return
        task = str(work).replace("1 task", "a task", 1)
        if was and not now and (was, why_not) not in told:
            told.add((was, why_not))
            text = f"{task} ran on {quoted(was)}, and no longer fits: {why_not}"
            yield Change("no-longer-fits", was, text)
        elif was and now and was != now and (was, now) != (before.head.name, after.head.name):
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


def _landing(spec: ClusterSpec, work: Work, seed: int) -> tuple[str | None, str]:
    """The pool, or else why there is none."""
    outcome = PlacingTrial(spec, work, seed).run()
    causes = "; ".join(str(demand.cause) for demand in outcome.explanation.pending)
    return next(iter(outcome.placements[0].pools), None), causes

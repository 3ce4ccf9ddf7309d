"""A RayJob's deadline and deletions, by the rules of KubeRay's rayjob_controller.go."""

from __future__ import annotations

from collections.abc import Iterator

from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value
from fakecluster.spec.ray_job import Deletion, JobOutcome, RayJob

_BY_STATUS = {
    ("jobStatus", "SUCCEEDED"): [JobOutcome.SUCCEEDED],
    ("jobStatus", "FAILED"): [JobOutcome.FAILED],
    ("jobDeploymentStatus", "Failed"): [JobOutcome.FAILED, JobOutcome.LATE],
}
_KEEPS_HEAD = {"DeleteCluster": False, "DeleteSelf": False, "DeleteWorkers": True}


def read_ray_job(reading: Reading, job: Value) -> RayJob | None:
    """None if the cluster is no RayJob's. The operator's rules judge what is wrong in one."""
    if job.absent:
        return None
    strategy, ttl_s = job["deletionStrategy"], _seconds(reading, job["ttlSecondsAfterFinished"])
    shuts_down = reading.flag(job["shutdownAfterJobFinishes"], False)
    reading.use(strategy)
    if strategy.data:
        deletions = tuple(_by_strategy(reading, strategy, ttl_s))
    else:
        deletions = tuple(Deletion(outcome, ttl_s) for outcome in JobOutcome if shuts_down)
    return RayJob(_seconds(reading, job["activeDeadlineSeconds"]) or None, deletions)


def _by_strategy(reading: Reading, strategy: Value, ttl_s: float) -> Iterator[Deletion]:
    rules = [
        (JobOutcome.SUCCEEDED, ttl_s, strategy["onSuccess"]),
        (JobOutcome.FAILED, ttl_s, strategy["onFailure"]),
    ]
    for rule in strategy["deletionRules"]:
        after_s = _seconds(reading, rule["condition"]["ttlSeconds"])
        for (key, status), outcomes in _BY_STATUS.items():
            if rule["condition"][key].raw == status:
                rules += [(outcome, after_s, rule) for outcome in outcomes]
    for outcome, after_s, rule in rules:
        if (policy := rule["policy"].raw) in _KEEPS_HEAD:
            yield Deletion(outcome, after_s, _KEEPS_HEAD[policy])


def _seconds(reading: Reading, value: Value) -> float:
    """The field is an int32, and a negative one is the operator's to refuse."""
    return min(max(reading.count(value, 0, minimum=-(2**31)), 0), 2**31)

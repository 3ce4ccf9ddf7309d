"""What the pods in a paste say about each pool's nodes that have not come."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from fakecluster.record.explanation import Cause, Explanation
from fakecluster.record.pasted import PastedPod, PodStage
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.units import format_clock

_USUAL_WAIT_S = 600  # a node autoscaler may take this long to bring a Pending pod its machine
_LONGEST_STEM = 50  # KubeRay cuts CLUSTER-GROUP to this length in the name of a pod
_MOST_NOTES = 3
# For a pod that is held up, the most telling first: the code, what to say, and what would help.
_TROUBLES = {
    PodStage.NO_IMAGE: (
        "never_joined",
        "cannot pull its image",
        'correct the image of pool "{pool}", or give it a pull secret.',
    ),
    PodStage.FAILING: (
        "never_joined",
        "cannot start",
        'see `kubectl describe` and `kubectl logs --previous` of a pod of pool "{pool}".',
    ),
    PodStage.UNSCHEDULABLE: (
        "launch_failed",
        "is not scheduled",
        'give Kubernetes a node that suits the requests, selectors and tolerations of "{pool}".',
    ),
    PodStage.REFUSED: (
        "launch_failed",
        "cannot be created",
        'change the quota or policy that refuses the pods of pool "{pool}", or what they ask for.',
    ),
    PodStage.PENDING: (
        "launch_lost",
        "has no machine",
        'see `kubectl describe` of a pod of pool "{pool}", whose events say why it is Pending.',
    ),
    PodStage.ENDED: (
        "never_joined",
        "has ended",
        'see `kubectl describe` and `kubectl logs` of a pod of pool "{pool}".',
    ),
}


class PodEvidence:
    """The pods of a paste, by pool.

    `cluster` is the name with which its pods' names begin, or None if that may be any. `coming`
    are the pools for which the status awaits nodes.
    """

    def __init__(
        self,
        pods: Sequence[PastedPod],
        spec: ClusterSpec,
        cluster: str | None,
        coming: Collection[str],
    ) -> None:
        self._spec, self._cluster, self._coming = spec, cluster, coming
        self._troubles: dict[str, list[PastedPod]] = {}
        self._starting: dict[str, int] = {}
        self._others: list[PastedPod] = []  # held up, and not a worker of this cluster
        for pod in pods:
            pool = self._pool_of(pod)
            if _is_held_up(pod):
                (self._troubles.setdefault(pool, []) if pool else self._others).append(pod)
            elif pool and pod.stage in (PodStage.STARTING, PodStage.PENDING):
                self._starting[pool] = self._starting.get(pool, 0) + 1
        for troubles in self._troubles.values():
            troubles.sort(key=lambda pod: list(_TROUBLES).index(pod.stage or PodStage.ENDED))

    def has_unready(self, pool: str) -> bool:
        return pool in self._troubles or pool in self._starting

    def causes(self, pool: str, count: int) -> list[Cause | None]:
        """What holds up each of the pool's `count` coming nodes. None for one that just boots.

        A pool's pods are alike, so a node whose pod is not shown shares the first one's trouble.
        """
        troubles = [_cause(pod, pool) for pod in self._troubles.get(pool, [])[:count]]
        if not troubles:
            return [None] * count
        booting: list[Cause | None] = [None] * self._starting.get(pool, 0)
        causes = itertools.chain(booting, troubles, itertools.repeat(troubles[0]))
        return list(itertools.islice(causes, count))

    def obstacles(self) -> dict[str, Cause]:
        """By pool: what would hold up a further pod too. A pod that has ended is just replaced."""
        first = {pool: troubles[0] for pool, troubles in self._troubles.items()}
        return {pool: _cause(p, pool) for pool, p in first.items() if p.stage != PodStage.ENDED}

    def remedy(self, cause: Cause) -> str | None:
        for pool, troubles in self._troubles.items():
            if troubles[0].stage and _cause(troubles[0], pool).text in cause.text:
                return _TROUBLES[troubles[0].stage][2].format(pool=pool)
        return None

    def notes(self, explanation: Explanation) -> Iterator[str]:
        """The troubles that the explanation has not named, each kind once."""
        causes = [demand.cause for demand in explanation.pending]
        causes += [cause for node in explanation.nodes for cause in node.causes]
        said = "\n".join({cause.text for cause in causes})
        for pool, troubles in self._troubles.items():
            for pod in {pod.stage: pod for pod in reversed(troubles)}.values():
                if (text := _cause(pod, pool).text) not in said:
                    yield f"Also, {text}."
        for pod in self._others[:_MOST_NOTES]:
            which = f"Pod {pod.name}" if pod.name else "A pod that the paste does not name"
            yield f"{which} {_trouble(pod)}. It is not known to be a worker of this cluster."

    def _pool_of(self, pod: PastedPod) -> str | None:
        pools = [pool.name for pool in self._spec.pools]
        if pod.name:
            named = [pool for pool in pools if self._is_named_for(pod.name, pool)]
            # With any cluster's name before it, "big-gpu" ends like "gpu".
            if len(named) > 1 and len(pod.name) < _LONGEST_STEM:
                named = [max(named, key=len)]
        else:
            named = [pod.group] if pod.group else list(self._coming) or pools
        named = [pool for pool in named if pool in pools and pod.group in ("", pool)]
        return named[0] if len(named) == 1 else None

    def _is_named_for(self, pod: str, pool: str) -> bool:
        """Whether this is CLUSTER-GROUP-worker-ID, or CLUSTER-worker-GROUP-ID as it once was."""
        # The cluster of a RayJob or a RayService has its name, and a random ending.
        ending = r"(?:-raycluster)?(?:-[a-z0-9]{5})??"
        cluster = ".+" if self._cluster is None else re.escape(self._cluster) + ending
        group = re.escape(pool.lower())
        if re.fullmatch(rf"{cluster}-(?:{group}-worker|worker-{group})(?:-[a-z0-9]*)?", pod):
            return True
        stem = pod.rpartition("-worker-")[0]
        starts = (re.escape(pool.lower()[:length]) for length in range(1, len(pool)))
        return len(stem) == _LONGEST_STEM and any(
            re.fullmatch(rf"{cluster}-{start}", stem) for start in starts
        )


def _is_held_up(pod: PastedPod) -> bool:
    if pod.stage == PodStage.PENDING:
        return (pod.age_s or 0) > _USUAL_WAIT_S
    return pod.stage in _TROUBLES


def _cause(pod: PastedPod, pool: str) -> Cause:
    which = f"pod {pod.name}" if pod.name and pod.stage != PodStage.REFUSED else "a pod"
    code = _TROUBLES[pod.stage or PodStage.ENDED][0]
    return Cause(code, f'{which} of pool "{pool}" {_trouble(pod)}')


def _trouble(pod: PastedPod) -> str:
    age = f" after {format_clock(pod.age_s)}" if pod.age_s else ""
    message = f": {pod.message}" if pod.message else ""
    return f"{_TROUBLES[pod.stage or PodStage.ENDED][1]}{age} ({pod.reason}{message})"

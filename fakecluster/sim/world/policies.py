"""Which node gets a task or an actor: Ray's scheduling policies (src/ray/raylet/scheduling)."""

from __future__ import annotations

import random
from collections.abc import Sequence

from fakecluster.sim.world.leases import Lease, obeys
from fakecluster.sim.world.nodes import OBJECT_STORE, Node
from fakecluster.sim.world.resources import UNIT
from fakecluster.spec.system import SystemSettings


class Policies:
    """Chooses nodes. Ray breaks a tie by a hash of the node id, and we by the node's rank."""

    def __init__(self, settings: SystemSettings, rng: random.Random) -> None:
        self._settings = settings
        self._scores = _Scores(settings.scheduler_spread_threshold)
        self._rng = rng
        self._last_spread = -1.0

    def note_change(self, node: Node) -> None:
        self._scores.pop(node, None)

    def choose(
        self, lease: Lease, candidates: Sequence[Node], cluster_size: int, *, are_full: bool = False
    ) -> Node:
        """One of `candidates`, sorted by rank, which all seem to have room or all are full."""
        request, near = lease.request, lease.near
        if request.goes_anywhere:
            return self._rng.choice(candidates)
        if request.spread:
            return self._round_robin(candidates)
        if len(candidates) == 1:
            return candidates[0]
        if lease.has_input and near is not None and near in candidates:
            return near
        if request.hard_labels or request.soft_labels:
            preferred = [node for node in candidates if obeys(node, request.soft_labels)]
            return self._rng.choice(preferred or candidates)
        if request.is_actor and not request.hold and request.group is None:
            near = self._rng.choice(candidates)  # the GCS asks a raylet at random
        avoids_gpus = self._settings.scheduler_avoid_gpu_nodes and not are_full
        if avoids_gpus and all(name != "GPU" for name, _ in request.need):
            candidates = [node for node in candidates if not node.has_gpu] or candidates
        return self._hybrid(near, candidates, cluster_size)

    def _round_robin(self, candidates: Sequence[Node]) -> Node:
        node = next((n for n in candidates if n.rank > self._last_spread), candidates[0])
        self._last_spread = node.rank
        return node

    def _hybrid(self, near: Node | None, candidates: Sequence[Node], cluster_size: int) -> Node:
        """Pack up to the threshold, then spread (HybridSchedulingPolicy::Schedule)."""
        settings = self._settings
        top_k = int(cluster_size * settings.scheduler_top_k_fraction)
        top_k = max(top_k, settings.scheduler_top_k_absolute)
        score = self._scores.__getitem__
        ranked = sorted(candidates, key=score)
        if near is not None and near in candidates and score(near) <= score(ranked[0]):
            return near
        return ranked[0] if top_k <= 1 else self._rng.choice(ranked[:top_k])


class _Scores(dict[Node, float]):
    """How full each node is; 0 below the threshold. Ranking a large cluster needs them cached."""

    def __init__(self, spread_threshold: float) -> None:
        self._spread_threshold = spread_threshold

    def __missing__(self, node: Node) -> float:
        total, free = node.capacity.total, node.capacity.free
        used = node.object_bytes * UNIT / total.get(OBJECT_STORE, UNIT)
        for name in ("CPU", "memory"):
            if name in total:
                used = max(used, 1 - free[name] / total[name])
        score = self[node] = used if used >= self._spread_threshold else 0.0
        return score

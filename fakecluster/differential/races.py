"""Tells whether a step leaves real Ray a choice that timing or node ids would decide.

Nothing here predicts a result. It only keeps a scenario to steps that have a single one, so that
the comparison can be exact.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from fakecluster.differential.steps import End, Lose, NodeView, Observation, Shape, Step, Submit
from fakecluster.spec.pools import ClusterSpec, Pool

_SPREAD_THRESHOLD = 0.5  # Ray's scheduler_spread_threshold: below it, all nodes score alike


def copies(shape: Shape, room: Shape) -> int:
    """How many times `shape` fits in `room`."""
    return int(min(room.get(name, 0) // amount for name, amount in shape.items()))


class Position:
    """A cluster at rest, and the work that was given to it."""

    def __init__(self, spec: ClusterSpec, work: Mapping[str, Submit], seen: Observation) -> None:
        self._spec = spec
        self._work = work
        self._seen = seen

    def is_forced(self, step: Step) -> bool:
        if isinstance(step, End):
            return self._end_is_forced(step)
        # A group that has lost a bundle competes for every new node.
        if any(_is_loose(work) for work in self._waiting()):
            return False
        if isinstance(step, Lose):
            return self._loss_is_forced(step)
        if _is_loose(step):
            return self._group_is_forced(step)
        if step.kind != "group" and step.count > 1:
            return self._batch_is_forced(step)
        return self._has_one_best_node(step, self._seen.nodes)

    def _batch_is_forced(self, batch: Submit) -> bool:
        """The autoscaler may see a batch in parts. That is harmless if it fills its only pool."""
        pools = self._pools_for(batch)
        if len(pools) != 1:
            return not pools
        room = sum(copies(batch.shape, node.free) for node in self._with_room(batch))
        room += self._launchable(pools[0]) * copies(batch.shape, pools[0].ray_resources)
        return batch.count >= room

    def _group_is_forced(self, group: Submit) -> bool:
        """New nodes join in any order, so each must be needed, and for exactly one bundle."""
        pools, roomy = self._pools_for(group), self._with_room(group)
        if not pools:
            return True
        if group.strategy != "STRICT_SPREAD":
            if len(roomy) == 1 and copies(group.shape, roomy[0].free) >= group.count:
                return True
            if any(copies(group.shape, pool.ray_resources) > 1 for pool in pools):
                return False
        return len(roomy) <= group.count <= len(roomy) + sum(map(self._launchable, pools))

    def _end_is_forced(self, step: End) -> bool:
        freed = [node for node in self._seen.nodes if step.name in node.work]
        heirs = [
            work
            for work in self._waiting()
            if work.name != step.name
            and any(pool.name == node.pool for pool in self._pools_for(work) for node in freed)
        ]
        # Work that a batch frees bit by bit could be taken from under its own waiting members.
        in_one_go = len(freed) == 1 and not self._seen.waiting(step.name)
        return not heirs or (len(heirs) == 1 and in_one_go)

    def _loss_is_forced(self, step: Lose) -> bool:
        names = step.node.work
        displaced = [
            work
            for work in self._work.values()
            if work.name in names and (work.retries or work.kind == "group" or step.how != "crash")
        ]
        rivals = displaced + self._waiting()
        if len(rivals) != 1:
            return not rivals
        work = rivals[0]
        if not displaced:
            return self._seen.waiting(work.name) == 1
        others = list(self._seen.nodes)
        others.remove(step.node)
        pool = self._spec.pool(step.node.pool)
        is_replaced = sum(node.pool == pool.name for node in others) < pool.min_workers
        if is_replaced and any(node in others for node in self._with_room(work)):
            return False  # the replacement may join before or after the GCS notices the loss
        as_one = names.count(work.name) == 1 or work.strategy == "STRICT_PACK"
        return as_one and self._has_one_best_node(work, others)

    def _has_one_best_node(self, work: Submit, nodes: Iterable[NodeView]) -> bool:
        """Ray breaks a tie between nodes by their random ids."""
        roomy = [node for node in nodes if node in self._with_room(work)]
        if work.kind == "group":
            return len(roomy) <= 1
        return len({self._score(node) for node in roomy}) == len(roomy)

    def _score(self, node: NodeView) -> float:
        cpus = self._spec.pool(node.pool).cpus
        used = 1 - node.free.get("CPU", 0) / cpus
        return used if used >= _SPREAD_THRESHOLD else 0

    def _waiting(self) -> list[Submit]:
        """Work that waits and that some pool could hold."""
        return [
            work
            for work in self._work.values()
            if self._seen.waiting(work.name) and self._pools_for(work)
        ]

    def _pools_for(self, work: Submit) -> list[Pool]:
        return [pool for pool in self._spec.pools if _fits(work, pool.name, pool.ray_resources)]

    def _with_room(self, work: Submit) -> list[NodeView]:
        return [node for node in self._seen.nodes if _fits(work, node.pool, node.free)]

    def _launchable(self, pool: Pool) -> int:
        return pool.max_workers - sum(node.pool == pool.name for node in self._seen.nodes)


def _fits(work: Submit, pool: str, room: Shape) -> bool:
    together = work.count if work.strategy == "STRICT_PACK" else 1
    return work.pool in ("", pool) and copies(work.shape, room) >= together


def _is_loose(work: Submit) -> bool:
    """Whether it is a group whose bundles may go to several nodes."""
    return work.kind == "group" and work.strategy != "STRICT_PACK"

"""Looks at a cluster and its work, and waits for them to come to rest."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping

from fakecluster.backends.protocol import RunningCluster
from fakecluster.record.status import Demand, NodeInfo, Status
from fakecluster.tools.diff.observations import Look, NodeView, Observation, shared_by
from fakecluster.tools.diff.ray_work import CallBatch, GroupBatch, Objects, Sighting

_POLL_S = 0.5
# Demand reaches the autoscaler through three timers of a second each.
QUIET_S = 3.5
_PATIENCE_S = 25  # for a cluster that stands still, but looks as if it should not
_RESTLESS_S = 90
_COMPARED = re.compile(r"CPU|GPU|ssd|(CPU|GPU|ssd)_group_[0-9a-f]+")  # a group's, over all bundles


class Observer:
    def __init__(
        self,
        cluster: RunningCluster,
        work: Mapping[str, CallBatch | Objects | GroupBatch],
        quiet_s: float,
    ) -> None:
        self._cluster = cluster
        self._work = work
        self._quiet_s = quiet_s
        self._views: dict[str, NodeView] = {}  # by node id
        self._lasting: set[tuple[str, float]] = set()  # of _unexplained_cpus
        self.doomed: set[str] = set()  # the ids of nodes that a fault has struck

    def id_of(self, view: NodeView) -> str:
        return next(node_id for node_id, each in self._views.items() if each == view)

    def rest(self) -> Observation:
        """Wait until nothing changes. The expected result plays no part in when that is."""
        began, last, still_s = self._cluster.now, None, 0.0
        recent: deque[Look] = deque(maxlen=int(_PATIENCE_S / _POLL_S))
        while self._cluster.now - began < _RESTLESS_S:
            seen, is_booting = self._look()
            recent.append(Look(seen, self._views))
            # Only our own waits count, so a busy machine, which looks slowly, gets more time.
            still_s = still_s + _POLL_S if (seen, set(self._views)) == last else 0
            last = seen, set(self._views)
            if still_s >= (_PATIENCE_S if is_booting else self._stillness_needed_s(seen)):
                self._lasting = self._unexplained_cpus()
                return seen
            self._cluster.advance(_POLL_S)
        return shared_by(recent)

    def _look(self) -> tuple[Observation, bool]:
        nodes = self._cluster.nodes()
        workers = {node.id: node for node in nodes if not node.is_head}
        sightings = {name: self._work[name].look(workers) for name in sorted(self._work)}
        self._views = {node.id: self._view(node, sightings) for node in workers.values()}
        status = self._cluster.status(verbose=False)
        counted = Counter(status.active_nodes) + Counter(status.idle_nodes)
        seen = Observation(
            nodes=sorted(self._views.values(), key=repr),
            outcomes={name: sorted(sighting.outcomes) for name, sighting in sightings.items()},
            nodes_per_pool=dict(sorted(counted.items())),
            demands=sorted(map(self._without_ids, _demands(status))),
            requests=_counted(status.requested_resources),
            labels=sorted({_labels(node) for node in nodes}),
        )
        return seen, bool(status.pending_nodes)

    def _view(self, node: NodeInfo, sightings: Mapping[str, Sighting]) -> NodeView:
        work, objects, tenants = [], [], defaultdict(list)
        for name, sighting in sightings.items():
            work += [name] * sighting.held_on.count(node.id)
            objects += [name] * sighting.stored_on.count(node.id)
            for node_id, gpu_id in sighting.gpus:
                if node_id == node.id:
                    tenants[gpu_id].append(name)
        free = {
            self._without_ids(name): round(amount, 4)
            for name, amount in node.available.items()
            if amount and _COMPARED.fullmatch(name)
        }
        gpus = sorted(" ".join(names) for names in tenants.values())
        return NodeView(node.pool, work, dict(sorted(free.items())), objects, gpus, node.idle)

    def _without_ids(self, text: str) -> str:
        for name, work in self._work.items():
            if isinstance(work, GroupBatch):
                text = text.replace(work.handle.id.hex(), name)
        return text

    def _stillness_needed_s(self, seen: Observation) -> float:
        """How long nothing must change: longer if a process may start or a node time out."""
        spec = self._cluster.spec
        if (
            self.doomed & set(self._views)
            or sum(seen.nodes_per_pool.values()) != len(seen.nodes) + 1
            or self._unexplained_cpus() - self._lasting
        ):
            return _PATIENCE_S
        needed_s = self._quiet_s
        for pool in spec.pools:
            nodes = [node for node in seen.nodes if node.pool == pool.name]
            surplus = len(nodes) - pool.min_workers
            has_idle = any(node.idle or not (node.work or node.objects) for node in nodes)
            if surplus < 0 or (surplus > 0 and has_idle and not seen.requests):
                return _PATIENCE_S
            if surplus > 0 and has_idle:  # the request may be what keeps it
                needed_s = self._quiet_s + spec.idle_timeout_s
        return needed_s

    def _unexplained_cpus(self) -> set[tuple[str, float]]:
        """The nodes whose CPUs are held by something that is not seen to run, and how many."""
        found = set()
        for node_id, node in self._views.items():
            tenants = [self._work[name].work for name in node.work]
            held = sum(work.shape["CPU"] for work in tenants if work.kind != "group")
            free = sum(amount for name, amount in node.free.items() if name.startswith("CPU"))
            if missing := self._cluster.spec.pool(node.pool).cpus - held - free:
                found.add((node_id, missing))
        return found


def _counted(demands: Iterable[Demand]) -> list[str]:
    return sorted(f"{each.count} x {dict(sorted(each.resources.items()))}" for each in demands)


def _demands(status: Status) -> list[str]:
    return _counted(status.pending_demands) + [
        f"{group.count} x {group.strategy} of {', '.join(_counted(group.bundles))}"
        for group in status.pending_groups
    ]


def _labels(node: NodeInfo) -> str:
    pairs = (f"{key}={value}" for key, value in sorted(node.labels.items()))
    return f"{node.pool}: {' '.join(pairs)}".replace(node.id, "<its id>")

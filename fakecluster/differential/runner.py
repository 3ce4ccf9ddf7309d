"""Plays steps on either backend, and looks at the cluster each time that it comes to rest."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import ray

from fakecluster.backends.protocol import Backend, RunningCluster
from fakecluster.differential.steps import (
    End,
    Lose,
    NodeView,
    Observation,
    Step,
    Submit,
    Transcript,
)
from fakecluster.differential.work import Calls, Group
from fakecluster.scratch import scratch_folder
from fakecluster.spec import faults
from fakecluster.spec.pools import ClusterSpec

_POLL_S = 0.25
# Demand reaches the autoscaler through three timers of a second each.
QUIET_S = 3.25
_PATIENCE_S = 25  # for a cluster that stands still, but looks as if it should not
_RESTLESS_S = 90
_COMPARED = ("CPU", "GPU", "ssd")

NextStep = Callable[[Sequence[Step], Observation], Step | None]


def play(
    backend: Backend, spec: ClusterSpec, seed: int, next_step: NextStep, quiet_s: float = QUIET_S
) -> Transcript:
    transcript = Transcript()
    with _connected(backend, spec, seed) as cluster, scratch_folder() as folder:
        player = _Player(cluster, folder, quiet_s)
        transcript.seen.append(player.rest())
        while step := next_step(transcript.steps, transcript.seen[-1]):
            player.do(step)
            transcript.steps.append(step)
            transcript.seen.append(player.rest())
        player.abandon_work()
        for error in backend.take_errors():
            raise error
    return transcript


@contextlib.contextmanager
def _connected(backend: Backend, spec: ClusterSpec, seed: int) -> Iterator[RunningCluster]:
    with contextlib.ExitStack() as undo:
        backend.open()
        undo.callback(backend.close)
        cluster = backend.start(spec, seed)
        ray.init(address=cluster.address, log_to_driver=False, logging_level="ERROR")
        undo.callback(ray.shutdown)
        yield cluster


class _Player:
    def __init__(self, cluster: RunningCluster, folder: Path, quiet_s: float) -> None:
        self._cluster = cluster
        self._folder = folder
        self._quiet_s = quiet_s
        self._work: dict[str, Calls | Group] = {}
        self._views: dict[str, NodeView] = {}  # by node id
        self._lost: set[str] = set()

    def do(self, step: Step) -> None:
        match step:
            case Submit(kind="group"):
                self._work[step.name] = Group(step)
            case Submit():
                self._work[step.name] = Calls(step, self._folder)
            case End():
                self._work[step.name].end(step.how)
            case Lose():
                node_id = next(key for key, view in self._views.items() if view == step.node)
                self._lost.add(node_id)
                fault = faults.Crash(node_id) if step.how == "crash" else faults.Preempt(node_id)
                self._cluster.inject(fault, 0)

    def abandon_work(self) -> None:
        for work in reversed(self._work.values()):
            if isinstance(work, Calls):
                work.abandon()

    def rest(self) -> Observation:
        """Wait until nothing changes. The expected result plays no part in when that is."""
        cluster = self._cluster
        began = changed = cluster.now
        last = None
        while cluster.now - began < _RESTLESS_S:
            seen, is_booting = self._look()
            if (seen, set(self._views)) != last:
                last, changed = (seen, set(self._views)), cluster.now
            in_transit = is_booting or self._is_in_transit(seen)
            if cluster.now - changed >= (_PATIENCE_S if in_transit else self._quiet_s):
                return seen
            cluster.advance(_POLL_S)
        return Observation(at_rest=False)

    def _look(self) -> tuple[Observation, bool]:
        workers = {node.id: node for node in self._cluster.nodes() if not node.is_head}
        looks = {name: work.look(workers) for name, work in self._work.items()}
        self._views = {
            node.id: NodeView(
                node.pool,
                sorted(name for name, (_, at) in looks.items() for one in at if one == node.id),
                {name: node.available[name] for name in _COMPARED if node.available.get(name)},
            )
            for node in workers.values()
        }
        status = self._cluster.status(verbose=False)
        demands = [f"{each.count} x {each.resources}" for each in status.pending_demands]
        demands += [
            f"{group.count} x {group.strategy} of "
            + ", ".join(f"{each.count} x {each.resources}" for each in group.bundles)
            for group in status.pending_groups
        ]
        counted = Counter(status.active_nodes) + Counter(status.idle_nodes)
        seen = Observation(
            nodes=sorted(self._views.values(), key=str),
            outcomes={name: outcomes for name, (outcomes, _) in looks.items()},
            nodes_per_pool=dict(sorted(counted.items())),
            demands=sorted(demands),
        )
        return seen, bool(status.pending_nodes)

    def _is_in_transit(self, seen: Observation) -> bool:
        """Whether a real process may be starting or an idle timeout running, with no sign of it."""
        spec = self._cluster.spec
        if (
            self._lost & set(self._views)
            or sum(seen.nodes_per_pool.values()) != len(seen.nodes) + 1
        ):
            return True
        for pool in spec.pools:
            nodes = [node for node in seen.nodes if node.pool == pool.name]
            surplus = len(nodes) - pool.min_workers
            if surplus < 0 or (surplus > 0 and not all(node.work for node in nodes)):
                return True
            for node in nodes:
                held = sum(self._work[name].step.shape["CPU"] for name in node.work)
                if held + node.free.get("CPU", 0) != pool.cpus:
                    return True
        return False

"""The trial behind `fakecluster explain`: what a resting cluster does for some work."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fakecluster.record import events
from fakecluster.record.explanation import Explanation
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.rest import run_until_rest
from fakecluster.sim.world.world import World
from fakecluster.spec.pools import ClusterSpec
from fakecluster.tools.replay.player import Player
from fakecluster.tools.simulation import simulated_cluster
from fakecluster.tools.work import Work

_LOSS_NOTE = (
    "The cluster then removed a node on which this work was running, and the trial ended there. "
    "KubeRay deletes all the hosts of a replica when the autoscaler gives up one of them."
)


@dataclass
class Tally:
    """How far one kind of task, or the group, has come. `pools` counts tasks or bundles."""

    description: str
    wanted: int
    pools: Counter[str] = field(default_factory=Counter)
    first_s: float | None = None
    last_s: float | None = None

    def add(self, nodes: list[Node], time_s: float) -> None:
        self.pools.update(node.pool for node in nodes)
        self.first_s = time_s if self.first_s is None else self.first_s
        self.last_s = time_s


@dataclass
class Launch:
    """A machine. None stands for what did not happen to it."""

    node: str
    pool: str
    launched_s: float
    ready_s: float | None = None
    terminated_s: float | None = None


@dataclass(frozen=True)
class Outcome:
    """A trial's result, timed from when the work was given. It explains what still waits."""

    autoscaler: str | None
    workers_before: Mapping[str, int]
    placements: Sequence[Tally]
    launches: Sequence[Launch]
    explanation: Explanation

    @property
    def placed_after_s(self) -> float | None:
        """How long it took to place all the work, or None if some of it still waits."""
        if any(each.pools.total() < each.wanted for each in self.placements):
            return None
        return max(placement.last_s or 0 for placement in self.placements)


class PlacingTrial:
    """Gives a cluster work that never ends, so all is placed only if all can run at once."""

    def __init__(self, spec: ClusterSpec, work: Work, seed: int) -> None:
        self._spec, self._work, self._seed = spec, work, seed
        self._world: World | None = None

    def describe_progress(self) -> str:
        """A few words for the progress line. Any thread may call it."""
        return f"{len(self._world.cloud.machines) - 1:,} workers so far" if self._world else ""

    def run(self) -> Outcome:
        with simulated_cluster(self._spec, self._seed) as cluster:
            world = self._world = cluster.world
            run_until_rest(world)
            before = world.cloud.workers_by_pool()
            began_s, first_event = world.now, len(world.events)
            player, tallies = Player(world, self._work.as_workload()), _tallies(self._work)
            player.on_start = lambda job, nodes: tallies[job // self._work.count].add(
                nodes, round(world.now - began_s, 6)
            )
            player.start()
            # Work that is placed, lost and placed again would never let the cluster rest.
            run_until_rest(world, lambda: player.has_lost_a_node, wake_on=world.on_node_death)
            why = cluster.explain()
            notes = (_LOSS_NOTE, *why.notes) if player.has_lost_a_node else why.notes
            return Outcome(
                self._spec.autoscaler,
                dict(before),
                tallies,
                _launches(world.events[first_event:], began_s),
                dataclasses.replace(why, nodes=(), notes=notes),
            )


def _tallies(work: Work) -> list[Tally]:
    tasks = [Tally(work.describe_tasks(resources), work.count) for resources in work.tasks]
    group = Tally(work.describe_group(), len(work.bundles) * work.count)
    return [*tasks, group] if work.bundles else tasks


def _launches(happened: Sequence[events.Event], began_s: float) -> list[Launch]:
    launches: dict[str, Launch] = {}
    for event in happened:
        time_s = round(event.time_s - began_s, 6)
        if event.kind == events.LAUNCH_REQUESTED:
            launches[event.node] = Launch(event.node, event.pool, time_s)
        elif event.kind == events.NODE_ALIVE and event.node in launches:
            launches[event.node].ready_s = time_s
        elif event.kind == events.NODE_TERMINATED and event.node in launches:
            launches[event.node].terminated_s = time_s
    return list(launches.values())

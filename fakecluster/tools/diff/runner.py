"""Plays steps on either backend, and looks at the cluster each time that it comes to rest."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources

from fakecluster.backends.protocol import Backend, RunningCluster
from fakecluster.scratch import scratch_folder
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec import faults
from fakecluster.tools.diff import scenarios
from fakecluster.tools.diff.observations import NodeView, Observation
from fakecluster.tools.diff.observer import QUIET_S, Observer
from fakecluster.tools.diff.ray_work import CallBatch, GroupBatch, Objects, set_worker_start
from fakecluster.tools.diff.scenario_steps import (
    BatchSpec,
    End,
    FinishOne,
    Lose,
    Read,
    RequestResources,
    Step,
    Submit,
)
from fakecluster.tools.diff.timing import Timing

NextStep = Callable[[Sequence[Step], Observation], Step | None]


@dataclass
class Transcript:
    """A scenario as it was played. `seen[n]` is the cluster after n steps."""

    steps: list[Step] = field(default_factory=list)
    seen: list[Observation] = field(default_factory=list)

    def as_data(self, scenario: int) -> dict[str, Any]:
        story = [scenarios.describe(scenario), *map(str, self.steps)]
        return {"story": story, "seen": [asdict(each) for each in self.seen]}

    @classmethod
    def from_data(cls, scenario: int, data: Any) -> Transcript | None:
        """Read what `as_data` wrote. None if the seed gives other steps or observations today."""
        transcript = cls()
        with contextlib.suppress(LookupError, TypeError):
            for fields in data["seen"]:
                nodes = [NodeView(**node) for node in fields["nodes"]]
                transcript.seen.append(Observation(**{**fields, "nodes": nodes}))
                # The steps follow from the seed and from what was seen.
                if step := scenarios.draw_step(scenario, transcript.steps, transcript.seen[-1]):
                    transcript.steps.append(step)
        return transcript if transcript.as_data(scenario) == data else None


def play(
    backend: Backend,
    scenario: int,
    next_step: NextStep,
    *,
    seed: int = 0,
    timing_of: Callable[[int], Timing] = lambda index: Timing(),
    quiet_s: float = QUIET_S,
) -> Transcript:
    """`scenario` is the seed that draws the cluster, and `seed` is the backend's own."""
    transcript = Transcript()
    with _connected(backend, scenario, seed) as cluster, scratch_folder() as folder:
        player = _Player(cluster, folder, quiet_s)
        transcript.seen.append(player.observer.rest())
        while step := next_step(transcript.steps, transcript.seen[-1]):
            timing = timing_of(len(transcript.steps))
            with timing.in_force(cluster):
                player.do(step, timing)
                transcript.steps.append(step)
                transcript.seen.append(player.observer.rest())
        player.abandon_work()
        for error in backend.take_errors():
            raise error
    return transcript


@contextlib.contextmanager
def _connected(backend: Backend, scenario: int, seed: int) -> Iterator[RunningCluster]:
    with Patches() as undo:
        for name, value in scenarios.draw_environment(scenario).items():
            undo.item(os.environ, name, value)
        backend.open()
        undo.callback(backend.close)
        cluster = backend.start(scenarios.draw_cluster(scenario), seed)
        ray.init(address=cluster.address, log_to_driver=False, logging_level="ERROR")
        undo.callback(ray.shutdown)
        yield cluster


class _Player:
    def __init__(self, cluster: RunningCluster, folder: Path, quiet_s: float) -> None:
        self._cluster = cluster
        self._folder = folder
        self._work: dict[str, Any] = {}  # batches by name: each step knows of which kind
        self.observer = Observer(cluster, self._work, quiet_s)

    def do(self, step: Step, timing: Timing) -> None:
        set_worker_start(self._folder, timing.worker_start_s)
        match step:
            case Submit():
                units = [unit for work in step.work for unit in self._units_of(work)]
                for submit in timing.one_by_one(units):
                    submit()
            case End():
                self._work[step.name].end(step.how, timing)
            case FinishOne():
                self._work[step.name].finish_one_on(self.observer.id_of(step.node))
            case Read():
                for name in step.names:
                    self._work[name].read()
            case RequestResources():
                request_resources(num_cpus=step.cpus, bundles=[dict(one) for one in step.bundles])
            case Lose():
                node_id = self.observer.id_of(step.node)
                self.observer.doomed.add(node_id)
                fault = faults.Crash(node_id) if step.how == "crash" else faults.Preempt(node_id)
                self._cluster.inject(fault, 0)

    def abandon_work(self) -> None:
        for work in reversed(self._work.values()):
            if not isinstance(work, GroupBatch):
                work.abandon()

    def _units_of(self, work: BatchSpec) -> list[Callable[[], None]]:
        """A call for each task or actor, or for a whole group, that submits it."""
        if work.kind == "group":
            return [lambda: self._work.update({work.name: GroupBatch(work)})]
        batch = (Objects if work.kind == "object" else CallBatch)(work, self._folder, self._work)
        self._work[work.name] = batch
        return [batch.submit_one] * work.count

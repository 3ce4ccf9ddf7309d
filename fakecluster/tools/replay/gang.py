"""A training job on a simulated world: a placement group, a lease for each rank, and one timer."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fakecluster.record.run import JobRecord, TrainingRecord
from fakecluster.sim.kernel.clock import NS_PER_S, Timer, to_ns
from fakecluster.sim.world.groups import CREATED, Group
from fakecluster.sim.world.leases import MEMORY_KILLS, Lease, Loss, Request
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.world import World
from fakecluster.spec.faults import Fault
from fakecluster.spec.workload import Job
from fakecluster.tools.replay.training_progress import Conditions, TrainingProgress

MAX_FRUITLESS_ATTEMPTS = 100


class Gang:
    """A job's ranks, which train while all are placed. `on_end` gets None, or why they quit.

    When a node dies the group keeps its other bundles, as Ray's does, so those nodes stay busy
    and billed while the autoscaler finds another.
    """

    def __init__(
        self,
        world: World,
        job: Job,
        rank_resources: Mapping[str, float],
        on_end: Callable[[str | None], object],
    ) -> None:
        assert job.training is not None
        self.name = job.name
        self.progress = TrainingProgress(job.training)
        self._world, self._clock, self._job = world, world.kernel.clock, job
        self._rank_resources, self._on_end = rank_resources, on_end
        self._group: Group | None = None
        self._nodes: list[Node] = []
        self._leases: list[Lease] = []
        self._timer: Timer | None = None  # while it trains
        self._faults_seen: list[Fault] = []
        self._stalled_ns: int | None = None  # since when a rank has not been heard
        self._ready_s = world.now
        self._start_s: float | None = None
        self._finish_s: float | None = None
        self._waiting_since_ns, self._waited_ns = self._clock.now_ns, 0
        self._fruitless_attempts = 0

    @property
    def is_waiting(self) -> bool:
        return self._group is not None and self._timer is None

    def submit(self) -> None:
        training = self.progress.training
        self._group = self._world.groups.create(
            [self._rank_resources] * training.ranks,
            training.strategy,
            [self._job.label_selector] * training.ranks,
            name=self.name,
        )
        self._group.observers.append(self._follow_group)
        self._world.on_settled.append(self._follow_faults)
        self._follow_group()

    def stop(self) -> None:
        """Release the job's leases and its placement group."""
        if self._group is None:
            return
        if self._timer is None:
            self._end_wait()
        else:
            self._interrupt()
        self._leave()

    def record(self) -> JobRecord:
        """The job's record. Its start is its first attempt's, since later ones resume that."""
        progress, first = self.progress, self._nodes[0] if self._nodes else None
        return JobRecord(
            self.name,
            self._ready_s,
            self._start_s,
            self._finish_s,
            wait_s=self._waited_ns / NS_PER_S,
            pool=first.pool if first else None,
            node=first.name if first else None,
            attempts=progress.attempts,
            deadline_s=self._job.deadline_s,
            training=TrainingRecord(
                progress.training.steps,
                progress.kept_steps,
                progress.lost_steps,
                tuple(node.name for node in self._nodes),
            ),
        )

    def _follow_group(self) -> None:
        assert self._group is not None
        if self._timer is None:
            if self._group.state == CREATED:
                self._start(self._group)
            return
        if self._stalled_ns is None and self._clock.now_ns >= self.progress.finish_ns:
            self._finish()  # the node was lost at the last instant
        else:
            self._go_back_to_checkpoint("lost a node", "Give it a smaller checkpoint_every.")

    def _on_rank_lost(self, loss: Loss) -> None:
        """The group tells of a node's death, once for all the ranks."""
        if loss.cause in MEMORY_KILLS:
            self._go_back_to_checkpoint("ran out of memory", "Give its nodes more.")
            if self._group is not None:
                self._follow_group()

    def _go_back_to_checkpoint(self, mishap: str, remedy: str) -> None:
        kept_before = self.progress.kept_steps
        self._interrupt()
        fruitless = self.progress.kept_steps == kept_before
        self._fruitless_attempts = self._fruitless_attempts + 1 if fruitless else 0
        if self._fruitless_attempts == MAX_FRUITLESS_ATTEMPTS:
            self._leave()
            self._on_end(
                f"It {mishap} {MAX_FRUITLESS_ATTEMPTS} times in a row before it could write a "
                f"checkpoint. {remedy}"
            )

    def _start(self, group: Group) -> None:
        self._end_wait()
        if self._start_s is None:
            self._start_s = self._world.now
        # Ranks on one node are neighbours, as Ray Train numbers them.
        placed = [(bundle.node, bundle.index) for bundle in group.bundles if bundle.node]
        first_index = dict(reversed(placed))
        placed.sort(key=lambda place: first_index[place[0]])
        self._nodes = [node for node, _ in placed]
        for rank, (_, index) in enumerate(placed):
            request = Request.of(self._rank_resources, group=group, bundle_index=index)
            lease = Lease(
                f"{self.name}/{rank}",
                request,
                on_fail=self._on_rank_lost,
                manual=True,
                is_retriable=False,  # as Ray Train's workers are; the job restarts them
                uses_bytes=self._job.uses_bytes,
            )
            self._leases.append(lease)
            self._world.scheduler.request(lease)
            self._world.scheduler.try_place(lease)
        for node in dict.fromkeys(self._nodes):
            self._world.memory.note_start(node, self._job.uses_bytes)
        workers_up_ns = self._clock.now_ns + to_ns(self._world.spec.worker_start_s or 0)
        self.progress.start(workers_up_ns, self._conditions())
        self._set_timer()

    def _follow_faults(self) -> None:
        world, now_ns = self._world, self._clock.now_ns
        if self._timer is None or (
            world.faults == self._faults_seen and not world.head_loss.is_down
        ):
            return
        self._timer.cancel()
        if self._stalled_ns is None:
            self.progress.change(now_ns, self._conditions())
        elif all(map(world.is_heard, self._nodes)):
            self.progress.resume(self._stalled_ns, now_ns)
            self.progress.change(now_ns, self._conditions())
        self._set_timer()

    def _conditions(self) -> Conditions:
        return Conditions(
            tuple(node.name for node in self._nodes),
            tuple(node.compute_slowdown for node in self._nodes),
            tuple(node.link_slowdown for node in self._nodes),
        )

    def _set_timer(self) -> None:
        self._faults_seen = list(self._world.faults)
        self._timer = self._clock.at_ns(self.progress.finish_ns, self._finish)
        if all(map(self._world.is_heard, self._nodes)):
            self._stalled_ns = None
        else:  # every rank waits for the silent one
            self._timer.cancel()
            if self._stalled_ns is None:
                self._stalled_ns = self._clock.now_ns

    def _end_wait(self) -> None:
        self._waited_ns += self._clock.now_ns - self._waiting_since_ns

    def _interrupt(self) -> None:
        stalled_ns, self._stalled_ns = self._stalled_ns, None
        self.progress.interrupt(self._clock.now_ns if stalled_ns is None else stalled_ns)
        self._waiting_since_ns = self._clock.now_ns
        self._stop_ranks()

    def _finish(self) -> None:
        self.progress.finish()
        self._finish_s = self._world.now
        self._stop_ranks()
        self._leave()
        self._on_end(None)

    def _stop_ranks(self) -> None:
        assert self._timer is not None
        self._timer.cancel()
        for lease in self._leases:
            self._world.scheduler.release(lease)
        self._timer, self._leases = None, []

    def _leave(self) -> None:
        assert self._group is not None
        group, self._group = self._group, None
        group.observers.remove(self._follow_group)
        self._world.on_settled.remove(self._follow_faults)
        self._world.groups.remove(group)

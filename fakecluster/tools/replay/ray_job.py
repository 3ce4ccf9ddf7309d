"""A run's work as the job of a RayJob: KubeRay holds it to its deadline, and deletes after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fakecluster.record import events
from fakecluster.report.figures import format_duration
from fakecluster.sim.world.cloud import TERMINATED
from fakecluster.spec.ray_job import Deletion, JobOutcome, RayJob

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

_WHY = "the RayJob has ended"


class _Deleted(BaseException):
    """Ends the work where it waits, past a script's handlers of exceptions."""


class _DriverLost(BaseException):
    """Likewise, when the head is lost."""


class RayJobRun:
    """The job of a RayJob. On any other cluster there is no deadline, and nothing is deleted."""

    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster, self._world = cluster, cluster.world
        self._job = cluster.spec.ray_job or RayJob()
        self._ended_s = 0.0
        self.deletions: list[Deletion] = []  # those that follow from how the work has ended

    def play(self, work: Callable[[], str | None]) -> str | None:
        """Run the work. Like `work`, returns why the job failed, if it did."""
        kernel, deadline_s = self._world.kernel, self._job.deadline_s
        timer, cut_short = None, list[str]()

        def cut() -> None:
            cut_short.append(f"KubeRay deleted its pods.\n\n{self._cluster.describe()}")
            kernel.throw(kernel.main, _Deleted())

        def lose_driver() -> None:
            kernel.throw(kernel.main, _DriverLost())

        on_head_loss = self._world.head_loss.on_loss if self._cluster.spec.ray_job else []
        on_head_loss.append(lose_driver)
        if deadline_s is not None and (deletions := self._job.deletions_after(JobOutcome.LATE)):
            left_s = max(deadline_s + deletions[0].after_s - self._world.now, 0)
            timer = kernel.clock.after(left_s, cut, background=True)
        try:
            failure = work()
        except _Deleted:
            failure = None
        except _DriverLost:
            failure = "The RayJob failed, because its driver was lost with the head."
        finally:
            on_head_loss.remove(lose_driver)
            if timer is not None:
                timer.cancel()
        outcome, self._ended_s = JobOutcome.SUCCEEDED, self._world.now
        if deadline_s is not None and (cut_short or self._ended_s > deadline_s):
            outcome, self._ended_s = JobOutcome.LATE, deadline_s
            late = (
                f"The RayJob failed at its activeDeadlineSeconds, {format_duration(deadline_s)} "
                f"after its start. {cut_short[0] if cut_short else 'The work ran on.'}"
            )
            failure = "\n\n".join(filter(None, (late, failure)))
        elif failure:
            outcome = JobOutcome.FAILED
        self.deletions = self._job.deletions_after(outcome)
        return failure

    def clean_up(self) -> None:
        """Wait for each deletion, and make it."""
        world = self._world
        for deletion in self.deletions:
            world.kernel.sleep(max(self._ended_s + deletion.after_s - world.now, 0))
            if not (world.head.alive or world.head_loss.will_return):
                return
            if world.operator is None:
                if not deletion.keeps_head:
                    world.record(events.CLUSTER_DELETED, detail=_WHY)
                for machine in reversed([*world.cloud.machines.values()]):
                    if not (deletion.keeps_head and machine.node.is_head):
                        world.cloud.destroy(machine, TERMINATED)
            elif not deletion.keeps_head:  # KubeRay refuses the other with autoscaling on
                world.operator.delete_cluster(_WHY)

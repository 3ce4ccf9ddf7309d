"""Remote functions: a lease, a worker, a run, and perhaps a retry."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from fakecluster.sim.kernel.clock import to_ns
from fakecluster.sim.kernel.strand import Killed
from fakecluster.sim.runtime.execution import Exited, Raised
from fakecluster.sim.runtime.object_values import CANCELLED, Failure
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.processes import (
    INTENDED_BY_RAY,
    INTENDED_BY_USER,
    Death,
    Manner,
    Process,
)
from fakecluster.sim.runtime.tasks import CALL_LATENCY_S, Task
from fakecluster.sim.world.leases import Lease, Loss, LossKind
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.runtime.runtime import Runtime

_FORCED = Death(
    "The worker exits because its task was cancelled by ray.cancel(force=True).",
    exit_type=INTENDED_BY_USER,
)
_ORPHANED = Death(
    "The owner of its task has gone.", exit_type=INTENDED_BY_RAY, manner=Manner.TERMINATED
)
_FAILED = Death("It could not run its task.", exit_type=INTENDED_BY_RAY)
_RAYLET_DIED = Failure(
    "LOCAL_RAYLET_DIED", "The worker failed to receive a response from the local raylet."
)


class Functions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._kernel = runtime.world.kernel
        self._scheduler = runtime.world.scheduler
        self._ledger = runtime.ledger
        runtime.world.on_node_death.append(self._on_node_death)

    def submit(self, task: Task) -> None:
        self._ledger.open(task)
        self._ask(task)

    def cancel(self, task: Task, force: bool) -> None:
        task.cancelled = True
        if task.interrupt is not None and not force:
            task.interrupt()
        else:
            self.abort(task, CANCELLED)

    def abort(self, task: Task, failure: Failure) -> None:
        """End a task wherever it is, and its worker with it."""
        worker = task.worker
        self._release(task)
        self._ledger.fail(task, failure)
        if worker is not None:
            death = _ORPHANED if failure.kind == "OWNER_DIED" else _FAILED
            self._runtime.workers.kill(worker, _FORCED if failure is CANCELLED else death)

    def _ask(self, task: Task) -> None:
        def request() -> None:
            assert task.request is not None
            if task.owner.node is not None and not task.owner.node.alive:
                self._ledger.fail(task, _RAYLET_DIED)
                return
            inputs = task.stored_arguments()
            input_node = self._node_with_most_input(task, inputs) if inputs else None
            task.lease = Lease(
                task.name,
                task.request,
                lambda lease: self._on_grant(task, lease),
                lambda loss: self._on_loss(task, loss),
                near=input_node or task.owner.node,
                has_input=input_node is not None,
                inputs=inputs,
                requester=task.requester,
                function=task.scheduling_class,
                is_retriable=task.max_retries != 0,
                parent=task.parent_id or task.job,
            )
            if input_node is not None:
                task.lease.on_queue = lambda node: self._runtime.store.prefetch(inputs, node)
            self._scheduler.request(task.lease)

        self._ledger.when_arguments_ready(task, request)

    def _on_grant(self, task: Task, lease: Lease) -> None:
        if task.has_lost_argument():  # a raylet takes no resources until it has them all
            self._release(task)
            self._ask(task)
            return
        worker = task.worker = self._runtime.workers.take(task, lease)
        worker.task = task
        worker.on_death = lambda death: self._on_worker_death(task, death)
        task.attempt.state, task.attempt.node = "SUBMITTED_TO_WORKER", worker.node

        def start() -> None:
            if worker.alive:
                self._kernel.spawn(lambda: self._run(task, worker), f"task {task.name}", worker)

        self._kernel.clock.after(CALL_LATENCY_S, start)

    def _run(self, task: Task, worker: Process) -> None:
        if not worker.alive:
            return
        strand, max_calls = self._kernel.current, 0
        strand.is_main_thread = True

        def find() -> Callable[..., Any]:
            nonlocal max_calls
            function, max_calls = self._runtime.codec.function(task, worker)
            return function

        try:
            if failure := self._runtime.workers.prepare(worker, task.lease):
                self.abort(task, failure)
                return
            self._ledger.mark_running(task, worker)
            task.interrupt = lambda: self._kernel.interrupt(strand)
            outcome = self._runtime.executor.run(task, worker, find)
        except (Killed, SystemExit):
            if worker.alive:  # a timeout has ended it, and a retry would hold up the next test
                self.abort(task, Failure("WORKER_DIED"))
            return
        if not worker.alive:
            return
        if isinstance(outcome, Exited):
            self._runtime.workers.kill(worker, outcome.death)
            return
        self._release(task)
        self._runtime.workers.put_back(worker, task, max_calls)
        self._kernel.note_progress()
        if not isinstance(outcome, Raised):
            self._ledger.succeed(task, outcome)
        elif outcome.retryable and task.spend_retry():
            self._retry(task, "TASK_EXECUTION_EXCEPTION", outcome.error.message)
        else:
            self._ledger.fail(task, outcome.error, outcome.results)

    def _retry(self, task: Task, error_type: str, message: str) -> None:
        settings, clock = self._runtime.world.settings, self._kernel.clock
        delay_ns = settings.task_retry_delay_ms * 10**6
        if error_type == "OUT_OF_MEMORY":
            delay_ns = to_ns(settings.oom_retry_delay_s(task.attempt.number))
        self._ledger.retry(task, error_type, message)
        # Its owner submits it again at a heartbeat. We set those between the autoscaler's ticks.
        period_ns = max(1, settings.core_worker_internal_heartbeat_ms) * 10**6
        due_ns = clock.now_ns + delay_ns
        due_ns += period_ns - (due_ns + period_ns // 2) % period_ns
        clock.at_ns(due_ns, lambda: self._ask(task))

    def _on_loss(self, task: Task, loss: Loss) -> None:
        if loss.cause is LossKind.NODE_DIED and loss.node is not None and loss.node.silence:
            self._on_silent_death(task, loss.node, loss)
        elif task.worker is not None:
            death = Death.for_memory(loss) or Death(loss.message, loss, manner=Manner.TERMINATED)
            self._runtime.workers.kill(task.worker, death)
        elif loss.cause is LossKind.UNSCHEDULABLE:
            self._ledger.fail(task, Failure("TASK_UNSCHEDULABLE_ERROR", loss.message))
        elif loss.cause is LossKind.GROUP_REMOVED:
            self._ledger.fail(task, Failure("TASK_PLACEMENT_GROUP_REMOVED", loss.message))

    def _on_silent_death(self, task: Task, node: Node, loss: Loss) -> None:
        """The owner of a task hears of it only when its call to the node fails."""
        lease = task.lease
        if task.worker is not None:
            task.worker.on_death = None

        def hear() -> None:
            if task.lease is not lease:  # it has been cancelled, or its owner has gone
                return
            if task.worker is not None:
                self._on_worker_death(task, Death(loss.message, loss))
            else:  # it never began, and so needs no retry
                self._release(task)
                self._ask(task)

        self._runtime.world.health.when_hung_up(node, hear)

    def _on_node_death(self, node: Node) -> None:
        """A driver outlives its raylet, but can no longer ask for a worker."""
        for job in self._runtime.jobs if node.is_head else ():
            for task in list(job.driver.owned_tasks):
                if task.lease is not None and task.worker is None:
                    self.abort(task, _RAYLET_DIED)

    def _on_worker_death(self, task: Task, death: Death) -> None:
        if death.loss is None and task.worker is not None:
            self._runtime.notices.worker_died(task.worker, death)
        self._release(task)
        loss = death.loss
        failure = Failure("WORKER_DIED", death.message)
        if loss is not None and loss.cause is LossKind.NODE_DIED and loss.node is not None:
            failure = Failure(
                "NODE_DIED",
                f"Task failed because the node it was running on is dead or unavailable. Node IP: "
                f"{loss.node.ip}, node ID: {loss.node.id}. This can happen if the node was "
                f"preempted, had a hardware failure, or its raylet crashed unexpectedly. "
                f"Cause: {loss.message}",
            )
        is_free_retry = loss is not None and loss.preempted and task.max_retries != 0
        if task.cancelled:
            self._ledger.fail(task, CANCELLED)
        elif loss is not None and loss.cause is LossKind.OUT_OF_MEMORY:
            self._on_out_of_memory(task, loss)
        elif is_free_retry or task.spend_retry():
            self._retry(task, failure.kind, failure.message)
        else:
            self._ledger.fail(task, failure)

    def _on_out_of_memory(self, task: Task, loss: Loss) -> None:
        has_retry = self._runtime.world.settings.has_oom_retry(task.oom_retries_used)
        if has_retry and task.max_retries != 0 and not loss.is_final:
            task.oom_retries_used += 1
            self._retry(task, "OUT_OF_MEMORY", loss.message)
        else:
            self._ledger.fail(task, Failure("OUT_OF_MEMORY", loss.message))

    def _release(self, task: Task) -> None:
        if task.worker is not None:
            task.worker.task = task.worker.on_death = None
        if task.lease is not None:
            self._scheduler.release(task.lease)
            task.lease = None

    def _node_with_most_input(self, task: Task, inputs: Sequence[StoredObject]) -> Node | None:
        """Ray asks first where most of a task's large arguments are (LocalityAwareLeasePolicy)."""
        settings, request = self._runtime.world.settings, task.request
        if not (settings.locality_aware_leasing_enabled and request):
            return None
        if request.spread or request.affinity or request.names_nodes:
            return None
        sizes: Counter[Node] = Counter()
        for argument in inputs:
            sizes.update(dict.fromkeys(argument.holders(), argument.size_bytes))
        new_rank = self._runtime.world.new_rank
        return min(+sizes, key=lambda node: (-sizes[node], new_rank()), default=None)

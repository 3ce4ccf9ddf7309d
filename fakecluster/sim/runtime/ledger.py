"""What all tasks have in common: arguments, attempts and results."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from fakecluster.sim.runtime.notices import Notices
from fakecluster.sim.runtime.object_values import CANCELLED, Failure, Payload, Value
from fakecluster.sim.runtime.objects import ObjectStore, StoredObject
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.runtime.tasks import ACTOR_CREATION_TASK, Attempt, Task
from fakecluster.sim.world.world import World

_NOT_YIELDED_AGAIN = Failure(
    "OBJECT_UNRECONSTRUCTABLE_MAX_ATTEMPTS_EXCEEDED",
    "The generator was run again, and ended before it had yielded this object.",
)


class Ledger:
    def __init__(self, world: World, store: ObjectStore, notices: Notices) -> None:
        self._clock = world.kernel.clock
        self._settings = world.settings
        self._store = store
        self._notices = notices
        listed = world.settings.task_events_max_num_task_in_gcs
        self.attempts: deque[Attempt] = deque(maxlen=listed if listed >= 0 else None)

    def open(self, task: Task) -> None:
        """Keep what a task needs until it is done. Also for a task that must run again."""
        task.done = task.must_run_again = False
        if task.kind != ACTOR_CREATION_TASK:  # the GCS runs those, not the owner
            task.owner.owned_tasks[task] = None
            if task.parent is not None:
                task.parent.children[task] = None
        for _, argument in task.arguments:
            task.pins += argument.contained if isinstance(argument, Payload) else [argument]
        self._store.retain(task.pins)
        self._begin_attempt(task)

    def when_arguments_ready(self, task: Task, then: Callable[[], object]) -> None:
        pending = [a for _, a in task.arguments if isinstance(a, StoredObject) and a.value is None]
        attempt, task.missing_arguments = task.attempt, len(pending)

        def arrived(_: StoredObject | None = None) -> None:
            if task.attempt is attempt and not task.done:
                task.missing_arguments = max(0, task.missing_arguments - 1)
                if not task.missing_arguments:
                    attempt.state = "PENDING_NODE_ASSIGNMENT"
                    then()

        for argument in pending:
            argument.waiters.append(arrived)
        if not pending:
            arrived()

    def mark_running(self, task: Task, worker: Process) -> None:
        attempt = task.attempt
        attempt.state, attempt.node, attempt.pid = "RUNNING", worker.node, worker.pid
        attempt.started_ns = self._clock.now_ns
        if task.method_name and task.name == task.function_name and (actor := task.actor):
            attempt.name = f"{actor.name_in_logs}.{task.method_name}"

    def retry(self, task: Task, error_type: str, message: str = "") -> None:
        if (
            task.kind != ACTOR_CREATION_TASK
            and self._settings.enable_output_error_log_if_still_retry
        ):
            self._notices.task_retried(task, error_type, message)
        task.attempt.error_message, task.must_run_again = message, False
        self._end_attempt(task, error_type)
        self._begin_attempt(task)

    def succeed(self, task: Task, values: Sequence[Payload]) -> None:
        self._close(task, values, None)

    def fail(self, task: Task, error: Value, results: Sequence[Payload] = ()) -> None:
        """The error is the value of every output after the `results` that were made."""
        if error is CANCELLED:
            error = Failure(CANCELLED.kind, f"Task: {task.id.hex()} was cancelled.")
        self._close(task, [*results, *[error] * (len(task.outputs) - len(results))], error)

    def _close(self, task: Task, values: Sequence[Value], error: Value | None) -> None:
        if task.done:
            return
        task.done = True
        kind = error.kind if isinstance(error, Failure) else "TASK_EXECUTION_EXCEPTION"
        self._end_attempt(task, None if error is None else kind)
        if error is not None:
            task.attempt.error_message = error.message
        task.owner.owned_tasks.pop(task, None)
        task.owner.note_release()
        if task.parent is not None:
            task.parent.children.pop(task, None)
        room = self._settings.task_rpc_inlined_bytes_limit  # in the worker's reply
        for output, value in zip(task.outputs, values, strict=True):
            size = len(value.data) if isinstance(value, Payload) else 0
            self._store.resolve(output, value, task.attempt.node, in_store=size > room)
            room -= size if output.node is None else 0
        if task.stream is not None:
            task.stream.end(error if values[0] is error else None)
        pins, task.pins = task.pins, []
        self._store.keep_lineage(task, pins)
        if task.stored_outputs:
            self._settle_lost_items(task, error)
        self._store.release(pins)

    def _settle_lost_items(self, task: Task, error: Value | None) -> None:
        """A generator has ended without making these again."""
        lost = [item for item in task.stored_outputs if item.value is None and not item.freed]
        runs_again = task.must_run_again and error is None
        for item in lost:
            if runs_again:
                self._store.recover(item)
            else:
                self._store.resolve(item, error or _NOT_YIELDED_AGAIN)

    def _begin_attempt(self, task: Task) -> None:
        previous: Attempt | None = getattr(task, "attempt", None)
        task.attempt = Attempt(
            task.id,
            previous.number + 1 if previous else 0,
            task.name,
            task.function_name,
            task.kind,
            task.job,
            task.parent_id,
            task.actor.id if task.actor else None,
            task.request,
            self._clock.now_ns,
        )
        if task.is_listed and self._settings.task_events_report_interval_ms > 0:
            self.attempts.append(task.attempt)

    def _end_attempt(self, task: Task, error_type: str | None) -> None:
        attempt = task.attempt
        attempt.state = "FAILED" if error_type else "FINISHED"
        attempt.error_type, attempt.ended_ns = error_type, self._clock.now_ns
        task.worker = task.interrupt = task.open_arguments = None

"""Runs the body of a task, and turns what it returns or raises into an outcome."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import pickle
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fakecluster.sim.kernel.strand import Killed
from fakecluster.sim.runtime import tasks
from fakecluster.sim.runtime.object_values import Codec, Payload, Value
from fakecluster.sim.runtime.objects import ObjectStore, StoredObject
from fakecluster.sim.runtime.processes import INTENDED_BY_USER, Death, Manner, Process
from fakecluster.sim.runtime.streams import Stream
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.world import World


@dataclass(frozen=True)
class Raised:
    error: Value
    retryable: bool = False
    results: Sequence[Payload] = ()  # what it had yielded


@dataclass(frozen=True)
class Exited:
    """The task asked its worker to exit."""

    code: int

    @property
    def death(self) -> Death:
        message = f"Worker exits with an exit code {self.code}."
        exit_type = "SYSTEM_ERROR" if self.code else INTENDED_BY_USER
        return Death(message, exit_type=exit_type, manner=Manner.EXITED)


Outcome = list[Payload] | Raised | Exited


class Executor:
    def __init__(self, world: World, store: ObjectStore, codec: Codec) -> None:
        self._kernel = world.kernel
        self._max_items = world.settings.max_num_generator_returns
        self._store = store
        self._codec = codec

    def arguments(self, task: Task, worker: Process) -> tuple[list[Any], dict[str, Any]]:
        if not task.arguments:
            return [], {}
        objects = [argument for _, argument in task.arguments if isinstance(argument, StoredObject)]
        while objects:
            if any(stored.value is None for stored in objects):  # lost since the task was placed
                self._store.wait(objects, "a lost argument")
                continue
            task.open_arguments = self._store.fetch(objects, worker)
            if task.open_arguments is None and task.kind == tasks.ACTOR_TASK:  # it has no lease
                task.open_arguments = self._store.open(objects, worker)
            self._store.wait_until_local(task.open_arguments)
            if all(stored.value is not None for stored in objects):
                break
        return self._codec.arguments(task, worker)

    def run(self, task: Task, worker: Process, find: Callable[[], Callable[..., Any]]) -> Outcome:
        """Call what `find` returns, on the running strand."""
        tasks.running.set(task)
        in_body = False
        try:
            function = find()
            args, kwargs = self.arguments(task, worker)
            in_body = True
            result = function(*args, **kwargs)
            in_body = inspect.isgenerator(result)
            if task.stream is None:
                return self._results(task, worker, result)
            return self._stream(task, worker, result)
        except Killed:
            raise
        except BaseException as error:
            return self._outcome_of(task, worker, error, in_body)
        finally:
            tasks.running.set(None)

    async def run_async(self, task: Task, worker: Process, method: Callable[..., Any]) -> Outcome:
        tasks.running.set(task)
        in_body = False
        try:
            args, kwargs = self.arguments(task, worker)
            in_body = True
            result = method(*args, **kwargs)
            if inspect.iscoroutine(result):
                result = await result
            in_body = inspect.isgenerator(result) or inspect.isasyncgen(result)
            if task.stream is None:
                return self._results(task, worker, result)
            if inspect.isasyncgen(result):
                return await self._stream_async(task, worker, result)
            return self._stream(task, worker, result)
        except (Killed, GeneratorExit):
            raise
        except BaseException as error:
            return self._outcome_of(task, worker, error, in_body)

    def cancelled(self, task: Task, worker: Process) -> Outcome:
        return Raised(self._codec.dump_interruption(task, worker, asyncio.CancelledError()))

    def _outcome_of(
        self, task: Task, worker: Process, error: BaseException, in_body: bool
    ) -> Outcome:
        """Ray retries only what the body raised: no failed argument, no unpicklable result."""
        self._kernel.check_caller()
        if (code := self._codec.exit_code(error)) is not None:
            return Exited(code)
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
            payload = self._codec.dump_interruption(task, worker, error)
            if task.actor is None and task.stream is None:
                # The worker stores the error as the task's result (execute_task in _raylet.pyx).
                return [payload] * len(task.outputs)
            return Raised(payload)
        payload = self._codec.dump_error(task, worker, error)
        retryable = in_body and _is_retryable(task, error)
        if task.stream is not None and not (retryable and task.has_retry):
            # A generator's exception is its last item, and its own ref holds no error.
            task.stream.append_error(payload, worker.node)
            return Raised(payload, results=[self._codec.dump(None)])
        return Raised(payload, retryable)

    def _results(self, task: Task, worker: Process, result: Any) -> Outcome:
        if task.num_returns == tasks.DYNAMIC:
            return self._dynamic_result(task, worker, _as_generator(result, "dynamic"))
        if inspect.isgenerator(result):
            return self._yielded_results(task, worker, result)
        if task.num_returns == 1:
            return [self._dump(result, worker)]
        values = list(result) if task.num_returns else []
        if len(values) != task.num_returns:
            raise ValueError(
                f"Task returned {len(values)} objects, but num_returns={task.num_returns}."
            )
        return self._with_room(task, worker, [self._codec.dump(value) for value in values])

    def _dump(self, value: Any, worker: Process) -> Payload:
        """Serialize a result, and wait until the node's store has room for it."""
        payload = self._codec.dump(value)
        self._store.wait_for_room(payload, worker.node)
        return payload

    def _with_room(self, task: Task, worker: Process, results: list[Payload]) -> list[Payload]:
        """Results that do not fit together are stored one by one, so that the first can spill."""
        large = [pair for pair in enumerate(results) if self._store.is_large(pair[1])]
        if not self._store.has_free(sum(payload.size_bytes for _, payload in large), worker.node):
            for index, payload in large:
                self._store.wait_for_room(payload, worker.node)
                self._store.resolve(task.outputs[index], payload, worker.node)
        return results

    def _yielded_results(self, task: Task, worker: Process, values: Iterator[Any]) -> Outcome:
        """Values that a generator has yielded stand, whatever follows (store_task_outputs)."""
        results: list[Payload] = []
        try:
            for value in values:
                if len(results) == task.num_returns:
                    break
                results.append(self._codec.dump(value))
            if len(results) < task.num_returns:
                raise ValueError(
                    f"Task returned {len(results)} objects, but num_returns={task.num_returns}."
                )
        except Exception as error:
            payload = self._codec.dump_error(task, worker, error)
            return Raised(payload, _is_retryable(task, error), results)
        return self._with_room(task, worker, results)

    def _dynamic_result(self, task: Task, worker: Process, values: Iterator[Any]) -> Outcome:
        items: list[StoredObject] = []

        def add(payload: Payload) -> None:
            key = task.object_key(len(items) + 2)
            items.append(self._store.by_key.get(key) or self._store.create(key, task.owner, task))
            self._store.resolve(items[-1], payload, worker.node)
            self._store.retain(items[-1:])

        try:
            try:
                for value in values:
                    add(self._dump(value, worker))
                if len(items) < (task.items_yielded or 0):
                    raise ValueError(
                        f"Task returned {len(items)} objects, but {task.items_yielded} the first "
                        "time. A generator that is run again must yield as many."
                    )
            except Exception as error:
                if _is_retryable(task, error) and task.has_retry:
                    raise
                payload = self._codec.dump_error(task, worker, error)
                for _ in range(max(1, (task.items_yielded or 0) - len(items))):
                    add(payload)
            task.items_yielded = task.items_yielded or len(items)
            return [self._codec.dump_refs(items)]
        finally:
            self._store.release(items)

    def _write(self, stream: Stream, position: int, value: Any, worker: Process) -> None:
        if position >= self._max_items:
            raise SystemExit(1)  # a failed check in the worker's C++
        stream.write(position, self._dump(value, worker), worker.node)

    def _stream(self, task: Task, worker: Process, result: Any) -> list[Payload]:
        stream, strand = task.stream, self._kernel.current
        assert stream is not None
        stream.on_read = lambda: self._kernel.wake(strand)
        generator = _as_generator(result, "streaming")
        for position in itertools.count():
            try:
                value = generator.send(self._codec.receipt() if position else None)
            except StopIteration:
                break
            self._write(stream, position, value, worker)
            # Reporting an item takes a moment, so that an endless generator lets its reader run.
            self._kernel.round_trip(tasks.CALL_LATENCY_S)
            self._kernel.wait_interruptibly(stream.has_room, "its generator's reader")
        return [self._codec.dump(None)]

    async def _stream_async(
        self, task: Task, worker: Process, result: AsyncGenerator[Any, Any]
    ) -> list[Payload]:
        stream, loop, was_read = task.stream, asyncio.get_running_loop(), asyncio.Event()
        assert stream is not None
        stream.on_read = lambda: loop.is_closed() or loop.call_soon_threadsafe(was_read.set)
        for position in itertools.count():
            try:
                value = await result.asend(self._codec.receipt() if position else None)
            except StopAsyncIteration:
                break
            self._write(stream, position, value, worker)
            await asyncio.sleep(tasks.CALL_LATENCY_S)
            while not stream.has_room():
                was_read.clear()
                await was_read.wait()
        return [self._codec.dump(None)]


def _is_retryable(task: Task, error: BaseException) -> bool:
    """Unpickled in the worker, whose copy of a class is not the caller's."""
    return task.retry_on is not None and isinstance(error, pickle.loads(task.retry_on))


def _as_generator(result: Any, mode: str) -> Generator[Any, Any, Any]:
    if not inspect.isgenerator(result):
        raise ValueError(
            f'Functions with @ray.remote(num_returns="{mode}") must return a generator'
        )
    return result

"""The part of Ray's CoreWorker that puts, gets and waits for objects and generators."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any

import ray
from ray.core.generated import common_pb2
from ray.exceptions import (
    GetTimeoutError,
    ObjectRefStreamEndOfStreamError,
)

from fakecluster.rayside.core.codec import ref_to
from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.core.identity import Identity
from fakecluster.rayside.stand_ins import do_nothing, refusal
from fakecluster.sim.runtime import tasks
from fakecluster.sim.runtime.object_values import Payload
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.runtime.streams import Stream
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.node_store import Hold

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

_TIMED_OUT = "Get timed out: some object(s) not ready."
_FOREVER_MS = 10**9  # how ray.wait spells timeout=None
# A large put takes time, or a loop of them would copy terabytes for each virtual second.
_TIMED_PUT_BYTES, _PUT_BYTES_PER_S = 2**20, 2**28
_LATE_FETCH_S = 0.1
_node_of, _value_of = attrgetter("node"), attrgetter("value")


def _first_ready(objects: Iterable[StoredObject], count: int | None = None) -> list[StoredObject]:
    return list(itertools.islice(filter(_value_of, objects), count))


class WorkerObjects(Identity):
    def __init__(self, session: Session, process: Process) -> None:
        super().__init__(session, process)
        self._kernel = session.world.kernel
        self._runtime = session.runtime
        self._store = session.runtime.store
        self._streams = session.streams
        self._waits: dict[int, Callable[[Any], object]] = {}
        self._wait_handles = itertools.count(1)

    def _enter(self) -> None:
        __tracebackhide__ = True
        self._kernel.check_caller()
        self._session.check_running()
        if self._session.world.head_loss.is_down and not self._process.is_worker:
            self._session.check_reachable()

    # Objects. The first two run in ObjectRef's constructor and destructor, in any thread.

    def add_object_ref_reference(self, ref: Any) -> None:
        if (stored := self._session.find_object(ref)) is not None:
            stored.references += 1
            self._session.ref_holders[id(ref)] = self._process, stored

    def remove_object_ref_reference(self, ref: Any) -> None:
        # Its memory is freed whoever still holds it, and the watchdog may be holding this frame.
        key = id(ref)
        del ref
        if held := self._session.ref_holders.pop(key, None):
            self._store.release(held[1:])

    def get_all_reference_counts(self) -> dict[bytes, dict[str, int]]:
        """Count the refs to what this process owns or borrows, actors' handles left out."""
        self._enter()
        self._kernel.round_trip(RPC_S)
        holders = list(self._session.ref_holders.values())
        local = Counter(stored for process, stored in holders if process is self._process)
        submitted = Counter(stored for task in self._process.owned_tasks for stored in task.pins)
        return {
            stored.key.hex().encode(): {"local": local[stored], "submitted": submitted[stored]}
            for stored in self._no_handles([*self._process.owned_objects, *local, *submitted])
        }

    def get_memory_store_size(self) -> int:
        owned = self._no_handles(self._process.owned_objects)
        return sum(stored.value is not None for stored in owned)

    def _no_handles(self, objects: Iterable[StoredObject]) -> list[StoredObject]:
        handles = {actor.handle for actor in self._runtime.actors.by_id.values()}
        return [stored for stored in objects if stored not in handles]

    def object_exists(self, ref: Any, memory_store_only: bool = False) -> bool:
        self._kernel.poll()
        stored = self._session.find_object(ref)
        if stored is None or stored.node is None:
            return stored is not None and stored.value is not None and stored.owner.alive
        return not memory_store_only and self._store.is_local(stored, self._process.node)

    def serialize_object_ref(self, ref: Any) -> tuple[Any, bytes, bytes]:
        return ref, ref.owner_address(), b""

    def deserialize_and_register_object_ref(self, *_: Any) -> None:
        """Do nothing: the ref's constructor has counted it, and all processes share one count."""

    def has_consume_once_objects(self) -> bool:
        return False

    def log_plasma_usage(self) -> None:
        """Do nothing: there is no log file to write to."""

    def global_gc(self) -> None:
        gc.collect()

    def put_object(self, serialized: Any, **options: Any) -> Any:
        self._enter()
        if options.get("_is_experimental_channel"):
            raise refusal("A compiled graph")
        # Before Ray 2.54 the last is tensor_transport_val, a number that is 0 for the object store.
        if any(map(options.get, ("owner_address", "tensor_transport", "tensor_transport_val"))):
            raise refusal("ray.put with _owner or _tensor_transport")
        self._store.sweep()  # a loop of puts never waits, and would keep them all
        return ref_to(self._put(self._session.codec.pack(serialized)))

    def _put(self, payload: Payload) -> StoredObject:
        """Store a value on this node, once there is room. The caller must refer to it at once."""
        __tracebackhide__ = True
        size_bytes, node = payload.size_bytes, self._process.node
        if size_bytes >= _TIMED_PUT_BYTES or not self._store.has_free(size_bytes, node):
            with self._store.room_for(size_bytes, node):
                self._kernel.round_trip(size_bytes / _PUT_BYTES_PER_S)
        stored = self._new_object()
        self._store.resolve(stored, payload, node, True)
        return stored

    def _put_large_arguments(self, task: Task) -> list[Any]:
        """Put what is too large for a task's message in the store (prepare_args in _raylet.pyx).

        Returns refs that keep those objects until the task does.
        """
        __tracebackhide__ = True
        settings, refs = self._session.world.settings, []
        room = settings.task_rpc_inlined_bytes_limit
        for index, (keyword, argument) in enumerate(task.arguments):
            if isinstance(argument, Payload):
                if len(argument.data) <= min(room, settings.max_direct_call_object_size):
                    room -= len(argument.data)
                else:
                    stored = self._put(argument)
                    refs.append(ref_to(stored))
                    task.arguments[index] = keyword, stored
        return refs

    def get_objects(self, refs: Sequence[Any], timeout_ms: int = -1) -> list[Any]:
        __tracebackhide__ = True
        self._enter()
        objects = [self._awaited(ref) for ref in refs]
        timeout_s = None if timeout_ms < 0 else timeout_ms / 1000
        started_s = self._kernel.clock.now
        while pending := [stored for stored in objects if stored.value is None]:
            error = next((o.value for o in objects if o.value and o.value.is_error), None)
            if error is not None:  # ray.get raises the first error without waiting for the rest
                for stored in objects:
                    stored.was_read |= stored.value is not None
                return [self._session.codec.row(stored.value or error) for stored in objects]
            if not self._block(pending, len(pending), "ray.get", timeout_s, stop_on_error=True):
                raise GetTimeoutError(_TIMED_OUT)
        hold = self._store.fetch(objects, self._process)
        if hold is not None and not hold.is_ready:
            if not self._wait_until_local(hold, timeout_s, started_s):
                raise GetTimeoutError(_TIMED_OUT)
            if any(stored.value is None for stored in objects):  # lost on its way
                return self.get_objects(refs, timeout_ms)
        return [self._session.codec.row_of(stored, self._process) for stored in objects]

    def _wait_until_local(self, hold: Hold, timeout_s: float | None, started_s: float) -> bool:
        """Wait for what is left of a call's timeout. Ray lends no CPU while it only fetches."""
        __tracebackhide__ = True
        if timeout_s is not None:  # a loop around a call that does not block must let time pass
            timeout_s = max(started_s + timeout_s - self._kernel.clock.now, RPC_S / 10)
        try:
            return self._store.wait_until_local(hold, timeout_s)
        finally:
            if not hold.is_ready:
                hold.close()

    def wait(
        self, waitables: Sequence[Any], num_returns: int, timeout_ms: int, fetch_local: bool
    ) -> tuple[list[Any], list[Any]]:
        __tracebackhide__ = True
        self._enter()
        objects = self._objects_behind(waitables)
        timeout_s = None if timeout_ms == _FOREVER_MS else timeout_ms / 1000
        started_s = self._kernel.clock.now
        done = _first_ready(objects, num_returns)
        if len(done) < num_returns:
            pending = list(itertools.filterfalse(_value_of, objects)) if done else objects
            self._block(pending, num_returns - len(done), "ray.wait", timeout_s)
            done = _first_ready(objects, num_returns)
        if fetch_local and self._session.world.stores and any(map(_node_of, objects)):
            done = self._fetch_some(_first_ready(objects), num_returns, timeout_s, started_s)
        elif fetch_local:
            self._store.fetch(done, self._process)
        ready, rest = [], list(waitables)
        position = 0
        for stored in done[:num_returns]:
            stored.was_read = True
            position = objects.index(stored, position)
            del objects[position]
            ready.append(rest.pop(position))
        return ready, rest

    def _objects_behind(self, waitables: Sequence[Any]) -> list[StoredObject]:
        """The object of each ref, or the next of each generator.

        A loop around `ray.wait` passes the same long list again and again, so refs go a quick way.
        """
        holders = self._session.ref_holders
        try:
            return list(map(itemgetter(1), map(holders.__getitem__, map(id, waitables))))
        except KeyError:
            return [
                self._awaited(waitable)
                if isinstance(waitable, ray.ObjectRef)
                else self._stream(waitable._generator_ref).peek()
                for waitable in waitables
            ]

    def _fetch_some(
        self, objects: list[StoredObject], count: int, timeout_s: float | None, started_s: float
    ) -> list[StoredObject]:
        """Bring `count` ready objects to this node, and return those that are here, in order."""
        __tracebackhide__ = True
        store, node = self._store, self._process.node
        nearest_first = sorted(objects, key=lambda stored: not store.is_local(stored, node))
        hold = store.fetch(nearest_first[:count], self._process)
        if hold is not None:
            self._wait_until_local(hold, timeout_s, started_s)
        if others := [each for each in nearest_first[count:] if not store.is_local(each, node)]:
            # Ray has asked for all of them, and the others come a little later.
            self._kernel.clock.after(_LATE_FETCH_S, lambda: store.prefetch(others, node))
        is_cut_off = node is None or not node.alive
        return [stored for stored in objects if is_cut_off or store.is_local(stored, node)]

    def _awaited(self, ref: Any) -> StoredObject:
        """Find a ref's object. For a freed one, give one that never gets ready, as Ray does."""
        if (stored := self._session.find_object(ref)) is not None:
            return stored
        if self._session.could_own(ref):
            return StoredObject(ref.binary(), self._process, None, self._session.mark)
        return self._session.stored(ref)

    def _block(
        self,
        pending: Sequence[StoredObject],
        needed: int,
        call: str,
        timeout_s: float | None,
        stop_on_error: bool = False,
    ) -> bool:
        __tracebackhide__ = True
        first = next((o.task for o in pending if o.task), None)
        why = f"{call} of {first.name}" if first else call
        if timeout_s == 0:  # it does not block, but a loop around it must let time pass
            return self._store.wait_for_some(pending, needed, why, RPC_S / 10, stop_on_error)
        with self._cpu_lent():
            return self._store.wait_for_some(pending, needed, why, timeout_s, stop_on_error)

    @contextlib.contextmanager
    def _cpu_lent(self) -> Iterator[None]:
        """Free the task's CPU while its main thread blocks. An actor keeps its own."""
        __tracebackhide__ = True
        task, scheduler = self._process.task, self._session.world.scheduler
        lease = task.lease if task is not None and task is tasks.running.get() else None
        if lease is not None:
            scheduler.lend_cpu(lease)
        try:
            yield
        finally:
            if lease is not None:
                scheduler.reclaim_cpu(lease)

    def set_get_async_callback(self, ref: Any, callback: Callable[[Any], object]) -> None:
        def deliver() -> None:
            [row] = self.get_objects([ref])
            worker = ray._private.worker.global_worker
            with contextlib.suppress(Exception):  # Ray only logs a failed callback
                callback(worker.deserialize_objects([row], [ref])[0])

        self._when_ready(ref, deliver)

    def set_wait_async_callback(self, ref: Any, callback: Callable[[Any], object]) -> int:
        handle = next(self._wait_handles)
        self._waits[handle] = callback
        self._when_ready(ref, lambda: self._waits.pop(handle, do_nothing)(None))
        return handle

    def cancel_wait_async(self, handle: int) -> None:
        self._waits.pop(handle, None)

    def add_object_out_of_scope_callback(self, ref: Any, callback: Callable[[bytes], None]) -> bool:
        """Call back when the object is freed. Ray Data counts an operator's memory this way."""
        stored = self._session.stored(ref)
        earlier, key = stored.on_free or do_nothing, stored.key

        def freed() -> None:
            earlier()
            self._call_back(lambda: callback(key))

        stored.on_free = freed
        return True

    def _when_ready(self, ref: Any, deliver: Callable[[], object]) -> None:
        self._enter()
        stored = self._awaited(ref)
        if stored.value is None:
            stored.waiters.append(lambda _: self._call_back(deliver))
        else:
            self._call_back(deliver)

    def _call_back(self, deliver: Callable[[], object]) -> None:
        process = self._process

        def is_connected() -> bool:
            return process.alive and (process.is_worker or self._job.ended_ns is None)

        if is_connected():  # it may also leave before its turn
            name = "a callback of an ObjectRef"
            self._kernel.spawn(lambda: is_connected() and deliver(), name, process)

    def get_disable_job_level_lineage_reconstruction(self) -> bool:
        return bool(self._job.config.disable_job_level_lineage_reconstruction)

    def get_local_ongoing_lineage_reconstruction_tasks(self) -> list[tuple[Any, int]]:
        again = (task for task in self._process.owned_tasks if task.is_recomputed)
        labelled = ((task, task.actor.creation if task.actor else task) for task in again)
        row = common_pb2.LineageReconstructionTask
        return [(row(name=task.name, labels=source.labels), 1) for task, source in labelled]

    def get_local_memory_store_bytes_used(self) -> int:
        owned = (stored for stored in self._process.owned_objects if stored.node is None)
        return sum(len(each.value.data) for each in owned if isinstance(each.value, Payload))

    def get_local_object_locations(self, refs: Sequence[Any]) -> dict[Any, dict[str, Any]]:
        self._enter()
        self._kernel.poll()
        return {ref: self._location(self._session.stored(ref)) for ref in refs}

    def get_object_locations(self, refs: Sequence[Any], timeout_ms: int) -> dict[Any, Any]:
        return self.get_local_object_locations(refs)

    def _location(self, stored: StoredObject) -> dict[str, Any]:
        stores = self._session.world.stores
        nodes = stored.copies if stored in stores.spilled_outside else stored.holders()
        return {
            "node_ids": [node.id for node in nodes if node.alive],
            "object_size": stored.size_bytes if isinstance(stored.value, Payload) else None,
            "did_spill": stores.is_spilled(stored),
        }

    def _new_object(self) -> StoredObject:
        key = self._runtime.new_id(24, self._job) + (1).to_bytes(4, "little")
        return self._store.create(key, self._process)

    # Generators

    def _stream(self, generator_ref: Any) -> Stream:
        if not self._session.could_own(generator_ref):
            raise ValueError(f"The generator of {generator_ref} was made by an earlier cluster.")
        return self._streams[generator_ref.binary()]

    def peek_object_ref_stream(self, generator_ref: Any) -> tuple[Any, bool]:
        self._enter()
        item = self._stream(generator_ref).peek()
        return ref_to(item), item.value is not None

    def peek_object_ref_stream_n(self, generator_ref: Any, count: int) -> list[tuple[Any, bool]]:
        self._enter()
        items = map(self._stream(generator_ref).peek, range(count))
        return [(ref_to(item), item.value is not None) for item in items]

    def try_read_next_object_ref_stream_n(self, generator_ref: Any, count: int) -> None:
        stream = self._stream(generator_ref)
        if stream.peek(count - 1).value is None:
            raise ValueError("The last of these items of the generator is not ready.")
        for _ in range(count):
            stream.read()

    def peek_next_object_id_binary(self, generator_ref: Any) -> bytes:
        return self._stream(generator_ref).peek().key

    def is_object_ref_stream_finished(self, generator_ref: Any) -> bool:
        self._kernel.poll()
        return self._stream(generator_ref).exhausted

    def try_read_next_object_ref_stream(self, generator_ref: Any) -> Any:
        stream = self._stream(generator_ref)
        if stream.exhausted:
            raise ObjectRefStreamEndOfStreamError
        item = stream.read()
        return ray.ObjectRef.nil() if item is None else ref_to(item)

    def async_delete_object_ref_stream(self, generator_ref: Any) -> None:
        is_ours = self._session.could_own(generator_ref)
        if is_ours and (stream := self._streams.pop(generator_ref.binary(), None)):
            self._kernel.soon(stream.delete)

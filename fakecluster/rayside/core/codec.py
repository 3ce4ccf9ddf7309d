"""Values go through Ray's own serializer, so that they are copied and checked as in Ray."""

from __future__ import annotations

import ctypes
import functools
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import msgpack
import ray
from ray._common.signature import DUMMY_TYPE
from ray._private import ray_constants, serialization
from ray._private.function_manager import make_function_table_key
from ray._private.object_ref_generator import DynamicObjectRefGenerator
from ray.core.generated import common_pb2
from ray.exceptions import ActorDiedError, AsyncioActorExit, RayError, RayTaskError

from fakecluster.errors import FakeClusterError
from fakecluster.rayside import versions
from fakecluster.sim import runtime
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.runtime.object_values import Failure, Payload, Value
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.node_store import Hold

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

PATCHES = PatchTable()
_HEADER_BYTES = 9  # Ray's format: the msgpack part's length, that part, then the pickle5 part
_ALIGNMENT = 64  # of every buffer that Ray writes an object to (kMajorBufferAlign)
_SHARED_BYTES = 2**20  # below this, a copy for each reader is quick and keeps no memory
_COLOUR = re.compile(r"\x1b\[\d+m")
# RayTaskError replaces this frame with a sentence about the arguments.
_FAILED_ARGUMENT = (
    "Traceback (most recent call last):\n"
    '  File "python/ray/_raylet.pyx", line 1, in ray._raylet.raise_if_dependency_failed\n'
)


class _Buffer(bytes):
    """Stands in for Ray's C++ Buffer."""

    def to_pybytes(self) -> bytes:
        return bytes(self)

    @functools.cached_property
    def shared(self) -> memoryview:
        """Like the object store's memory, which every reader of a large object maps."""
        return _aligned_copy(self)


class _MappedBuffer(NamedTuple):
    """A large object as one reader has it. It stays in the store's memory while `hold` lives."""

    data: bytes
    hold: Hold | None


class _RawBytes:
    """Ray's RawSerializedObject can be written out only from C++."""

    metadata = ray_constants.OBJECT_METADATA_TYPE_RAW
    contained_object_refs = ()

    def __init__(self, value: bytes) -> None:
        self._value = value

    def to_bytes(self) -> bytes:
        return self._value


def _split_buffer(buffer: bytes | _MappedBuffer) -> tuple[memoryview, memoryview]:
    data, hold = buffer if isinstance(buffer, _MappedBuffer) else (buffer, None)
    header = msgpack.Unpacker()
    header.feed(data[:_HEADER_BYTES])
    end = _HEADER_BYTES + header.unpack()
    if end == len(data):
        whole = memoryview(data)
    elif len(data) >= _SHARED_BYTES and isinstance(data, _Buffer):
        whole = data.shared
    else:
        whole = _aligned_copy(data)
    if hold is not None and end < len(data):
        whole = _view_that_keeps(hold, whole)
    return whole[_HEADER_BYTES:end], whole[end:]


def _view_that_keeps(hold: Hold, memory: memoryview) -> memoryview:
    """A view of the same memory. Any array that points into it keeps `hold` alive."""
    exporter: Any = (ctypes.c_char * len(memory)).from_buffer(memory)
    exporter.hold = hold
    return memoryview(exporter).cast("B")


def _aligned_copy(data: bytes) -> memoryview:
    """Ray finds an array by rounding its address up, so an object must start as it was written."""
    room = bytearray(len(data) + _ALIGNMENT)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(room)) % _ALIGNMENT
    aligned = memoryview(room)[start : start + len(data)]
    aligned[:] = data
    return aligned


PATCHES.value("ray._private.serialization:split_buffer", _split_buffer, "Ray's takes C++ buffers.")
PATCHES.value("ray._private.serialization:RawSerializedObject", _RawBytes, "Ray's hides its bytes.")


def ref_to(stored: StoredObject) -> Any:
    return ray.ObjectRef(stored.key, stored.mark)


class RayCodec:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._context = ray._private.worker.global_worker.get_serialization_context()

    def pack(self, serialized: Any) -> Payload:
        contained: Sequence[StoredObject] = ()
        if refs := serialized.contained_object_refs:
            in_order = sorted(refs, key=lambda ref: ref.binary())
            contained = list(filter(None, map(self._session.find_object, in_order)))
        return Payload(_Buffer(serialized.to_bytes()), serialized.metadata, contained)

    def dump(self, value: Any) -> Payload:
        return self.pack(self._context.serialize(value))

    def dump_refs(self, objects: Sequence[StoredObject]) -> Payload:
        return self.dump(DynamicObjectRefGenerator([ref_to(stored) for stored in objects]))

    def receipt(self) -> Any:
        return versions.yield_receipt()

    def dump_error(self, task: Task, worker: Process, error: BaseException) -> Payload:
        wrapped = _task_error(task, worker, error)
        payload = self.pack(self._context.serialize(wrapped))
        payload.is_error = True
        payload.message = f"User exception:\n{_COLOUR.sub('', str(wrapped))}"
        return payload

    def dump_interruption(self, task: Task, worker: Process, error: BaseException) -> Payload:
        cancelled = ray.exceptions.TaskCancelledError(ray.TaskID(task.id))
        return self.dump_error(task, worker, cancelled.with_traceback(error.__traceback__))

    def dump_creation_error(self, task: Task, worker: Process, error: BaseException) -> bytes:
        return bytes(ActorDiedError.from_task_error(_task_error(task, worker, error)).to_bytes())

    def exit_code(self, error: BaseException) -> int | None:
        if isinstance(error, SystemExit):
            return error.code if isinstance(error.code, int) else 1  # a bare sys.exit() is a crash
        return 0 if isinstance(error, AsyncioActorExit) else None

    def row(self, value: Value) -> Any:
        """A value as the core worker hands it to Ray's Python."""
        if isinstance(value, Failure):
            value = self._pack_failure(value)
        return serialization.SerializedRayObject(value.data, value.metadata, None)

    def row_of(self, stored: StoredObject, reader: Process) -> Any:
        """The row of a ready object. Arrays are read in place, and so keep a large one open."""
        value, store = stored.value, self._session.runtime.store
        assert value is not None
        if stored.node is None or value.is_error or not isinstance(value, Payload):
            return self.row(value)
        if value.metadata == _RawBytes.metadata or not store.is_large(value):
            return self.row(value)
        mapped = _MappedBuffer(value.data, store.map(stored, reader))
        return serialization.SerializedRayObject(mapped, value.metadata, None)

    def load(self, row: Any, ref: Any = None) -> Any:
        return self._context.deserialize_objects([row], [ref], {})[0]

    def report_unread(self, owner: Process, error: Value) -> None:
        """Ray's Python logs an error that nobody has fetched, in the process that owns it."""
        if owner.alive and owner.job is not None and owner.job.ended_ns is None:
            with self._session.switch.acting_as(owner):
                if "RAY_IGNORE_UNHANDLED_ERRORS" not in os.environ:
                    ray._private.worker._unhandled_error_handler(self.load(self.row(error)))

    def arguments(self, task: Task, worker: Process) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = [], {}
        for keyword, argument in task.arguments:
            if isinstance(argument, StoredObject):
                value = self.load(self.row_of(argument, worker), ref_to(argument))
            else:
                value = self.load(self.row(argument))
            if isinstance(value, RayError):
                raise value
            if keyword is None:
                args.append(value)
            else:
                kwargs[keyword] = value
        return args, kwargs

    def pack_arguments(self, flat: Sequence[Any]) -> list[tuple[str | None, Any]]:
        """From Ray's list of keyword, value, keyword, value."""
        return [
            (None if keyword == DUMMY_TYPE else keyword, self._pack_argument(value))
            for keyword, value in zip(flat[::2], flat[1::2], strict=True)
        ]

    def prepare(self, worker: Process) -> str | None:
        return self._session.worker_setup.prepare(worker)

    def function(self, task: Task, worker: Process) -> tuple[Callable[..., Any], int]:
        key = task.descriptor.function_id.binary()
        if key not in worker.functions:
            row = self._exported(b"RemoteFunction", task)
            function = _imported(row["function"], "The remote function failed to import")
            worker.functions[key] = function, row["max_calls"]
        function, max_calls = worker.functions[key]
        return function, max_calls

    def actor_class(self, creation: Task) -> type:
        failure = f"The actor with name {creation.descriptor.class_name} failed to import"
        cls: type = _imported(self._exported(b"ActorClass", creation)["class"], failure)
        return cls

    def _pack_argument(self, value: Any) -> Payload | StoredObject:
        if isinstance(value, ray.ObjectRef):
            return self._session.stored(value)
        try:
            serialized = self._context.serialize(value)
        except TypeError as error:
            raise TypeError(f"Could not serialize the argument {value!r}: {error}") from error
        for ref in serialized.contained_object_refs:
            self._session.stored(ref)  # refuses one from another cluster
        return self.pack(serialized)

    def _exported(self, table: bytes, task: Task) -> dict[str, Any]:
        job_id = ray.JobID.from_hex(task.job.id)
        key = make_function_table_key(table, job_id, task.descriptor.function_id.binary())
        row: dict[str, Any] = pickle.loads(
            self._session.kv[ray_constants.KV_NAMESPACE_FUNCTION_TABLE, key]
        )
        return row

    def _pack_failure(self, failure: Failure) -> Payload:
        kind = versions.error_type(failure.kind)
        info = common_pb2.RayErrorInfo(error_message=failure.message, error_type=kind)
        if failure.kind == "ACTOR_DIED":
            info.actor_died_error.CopyFrom(death_cause(failure))
        elif failure.kind == "RUNTIME_ENV_SETUP_FAILED":
            info.runtime_env_setup_failed_error.error_message = failure.message
        elif failure.kind == "ACTOR_UNAVAILABLE" and failure.actor is not None:
            info.actor_unavailable_error.actor_id = failure.actor.id
        # Never empty, which Ray takes for missing.
        info.error_message = info.error_message or kind.replace("_", " ").capitalize()
        data = self._context._serialize_to_msgpack(info.SerializeToString()).to_bytes()
        return Payload(_Buffer(data), b"%d" % common_pb2.ErrorType.Value(kind))


def _imported(pickled: bytes, failure: str) -> Any:
    """A function or class in the running worker. Ray raises RuntimeError if that fails."""
    try:
        return pickle.loads(pickled)
    except FakeClusterError:
        raise
    except Exception:
        details = f"Its sys.path is {sys.path}:\n\n{traceback.format_exc()}"
    raise RuntimeError(f"{failure} on the worker. {details}")


def death_cause(failure: Failure) -> Any:
    cause, actor = common_pb2.ActorDeathCause(), failure.actor
    if failure.creation_error is not None:
        cause.creation_task_failure_context.ParseFromString(failure.creation_error)
    elif failure.kind == "RUNTIME_ENV_SETUP_FAILED":
        cause.runtime_env_failed_context.error_message = failure.message
    elif failure.kind == "OUT_OF_MEMORY":
        cause.oom_context.error_message = failure.message
    elif actor is not None:
        context = cause.actor_died_error_context
        context.error_message, context.reason = failure.message, failure.reason
        context.actor_id, context.class_name = actor.id, actor.class_name
        context.name, context.ray_namespace = actor.name, actor.namespace
        context.never_started = actor.process is None
        if actor.process is not None and actor.process.node is not None:
            context.pid, context.node_ip_address = actor.process.pid, actor.process.node.ip
        if failure.preempted:
            context.node_death_info.reason = "AUTOSCALER_DRAIN_PREEMPTED"
    return cause


def _task_error(task: Task, worker: Process, error: BaseException) -> Any:
    trace = error.__traceback__
    while trace and trace.tb_next and _runs_tasks(trace.tb_frame):
        trace = trace.tb_next
    text = "".join(traceback.format_exception(type(error), error, trace))
    if isinstance(error, RayError) and trace and _runs_tasks(trace.tb_frame):
        text = _FAILED_ARGUMENT + "".join(traceback.format_exception_only(error))
    assert worker.node is not None
    actor = worker.actor
    return RayTaskError(
        task.name,
        text,
        error.cause if isinstance(error, RayTaskError) else error,
        proctitle=f"ray::{task.name}",
        pid=worker.pid,
        ip=worker.node.ip,
        actor_repr=actor and actor.incarnation and actor.incarnation.describe(),
        actor_id=actor and actor.id.hex(),
    )


def _runs_tasks(frame: FrameType) -> bool:
    return frames.module_of(frame).startswith((runtime.__name__, __name__))

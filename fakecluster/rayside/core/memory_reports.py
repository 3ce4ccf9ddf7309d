"""What `ray memory` and `list_objects` show: who refers to what, and how full the stores are."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ray.core.generated import node_manager_pb2

from fakecluster.rayside.core.identity import worker_id
from fakecluster.sim.runtime.object_values import Payload
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.world.node_store import DISK_BYTES_PER_S
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

_KNOWN_ONLY_TO_WORKER = ("RUNNING", "PENDING_ACTOR_TASK_ORDERING_OR_CONCURRENCY")


class Reference(NamedTuple):
    """All the ways in which one process keeps one object."""

    process: Process
    object_id: bytes
    size_bytes: int  # -1 while it has no value
    task_status: str
    attempt: int  # from 0
    is_actor_handle: bool
    is_open: bool
    submitted_tasks: int
    local_refs: int
    contained_in: list[bytes]

    @property
    def kind(self) -> str:
        """The first that applies, as in Ray's MemoryTableEntry."""
        kinds = {
            "ACTOR_HANDLE": self.is_actor_handle,
            "PINNED_IN_MEMORY": self.is_open,
            "USED_BY_PENDING_TASK": self.submitted_tasks,
            "LOCAL_REFERENCE": self.local_refs,
        }
        return next((kind for kind, applies in kinds.items() if applies), "CAPTURED_IN_OBJECT")


def references(session: Session) -> Iterator[Reference]:
    """Those of each live process. An actor's handles are all put down to its creator."""
    runtime = session.runtime
    runtime.store.sweep()
    local: dict[Process, Counter[StoredObject]] = defaultdict(Counter)
    for process, stored in list(session.ref_holders.values()):
        local[process][stored] += 1
    actors = {actor.handle: actor for actor in runtime.actors.by_id.values()}
    unread = (item for stream in list(session.streams.values()) for item in stream.unread_items)
    for stored in (*unread, *(handle for handle in actors if not handle.freed)):
        local[stored.owner][stored] += 1
    drivers = [job.driver for job in runtime.jobs if job.ended_ns is None]
    for process in (*drivers, *runtime.workers.by_pid.values()):
        submitted = Counter(stored for task in process.owned_tasks for stored in task.pins)
        opened, outer = _open_in(session, process), _containers_in(process)
        for stored in {**local[process], **submitted, **opened, **outer}:
            actor, task = actors.get(stored), stored.task
            status = task.attempt.state if task else "FINISHED"
            status = "SUBMITTED_TO_WORKER" if status in _KNOWN_ONLY_TO_WORKER else status
            yield Reference(
                process,
                b"\xff" * 8 + actor.id + stored.key[-4:] if actor else stored.key,  # as Ray's are
                stored.size_bytes if isinstance(stored.value, Payload) else opened.get(stored, -1),
                status if stored.owner is process else "NIL",
                task.attempt.number if task else 0,
                actor is not None,
                stored in opened,
                submitted[stored],
                local[process][stored],
                outer.get(stored, []),
            )


def _open_in(session: Session, process: Process) -> dict[StoredObject, int]:
    """With their sizes: the arguments of what it runs, and what its arrays point into."""
    assert process.node is not None
    store, objects = session.world.stores[process.node], session.runtime.store.mapped_by(process)
    for task in process.actor.in_flight if process.actor else [process.task]:
        if task is not None and task.attempt.state == "RUNNING":
            objects += task.stored_arguments()
    return {stored: store.size_of(stored) for stored in objects}


def _containers_in(process: Process) -> dict[StoredObject, list[bytes]]:
    outer = defaultdict(list)
    for owned in process.owned_objects:
        for inner in owned.value.contained if isinstance(owned.value, Payload) else ():
            outer[inner].append(owned.key)
    return outer


def cluster_reply(session: Session) -> Any:
    """A raylet's answer to FormatGlobalMemoryInfo."""
    stats = _store_stats(session, session.world.nodes.values())
    return node_manager_pb2.FormatGlobalMemoryInfoReply(store_stats=stats)


def node_reply(session: Session, node: Node) -> Any:
    """A raylet's answer to GetNodeStats. It lists the processes that refer to any object."""
    reply = node_manager_pb2.GetNodeStatsReply(store_stats=_store_stats(session, [node]))
    rows: dict[Process, Any] = {}
    for each in (each for each in references(session) if each.process.node is node):
        process = each.process
        if process not in rows:
            rows[process] = reply.core_workers_stats.add(
                pid=process.pid,
                worker_id=worker_id(process.pid),
                worker_type="WORKER" if process.is_worker else "DRIVER",
                ip_address=node.ip,
            )
        rows[process].object_refs.add(
            object_id=each.object_id,
            object_size=each.size_bytes,
            local_ref_count=each.local_refs,
            submitted_task_ref_count=each.submitted_tasks,
            contained_in_owned=each.contained_in,
            pinned_in_memory=each.is_open,
            task_status=each.task_status,
            attempt_number=each.attempt,
        )
    reply.num_workers = sum(each.node is node for each in session.runtime.workers.by_pid.values())
    return reply


def _store_stats(session: Session, nodes: Iterable[Node]) -> dict[str, Any]:
    session.runtime.store.sweep()
    world = session.world
    stores = [world.stores[node] for node in nodes]
    for store in stores:
        store.count_closed()
    spilled = sum(store.spills.size_bytes for store in stores)
    restored = sum(store.restores.size_bytes for store in stores)
    return {
        "object_store_bytes_avail": sum(store.size_bytes for store in stores),
        "object_store_bytes_used": sum(each.used_bytes + each.fallback_bytes for each in stores),
        "object_store_bytes_fallback": sum(store.fallback_bytes for store in stores),
        "object_store_bytes_primary_copy": sum(store.pinned_bytes for store in stores),
        "num_local_objects": sum(store.object_count for store in stores),
        "spilled_objects_total": sum(store.spills.count for store in stores),
        "spilled_bytes_total": spilled,
        "spill_time_total_s": spilled / DISK_BYTES_PER_S,
        "restored_objects_total": sum(store.restores.count for store in stores),
        "restored_bytes_total": restored,
        "restore_time_total_s": restored / DISK_BYTES_PER_S,
        "object_pulls_queued": any(world.scheduler.has_fetches_queued(s.node) for s in stores),
    }

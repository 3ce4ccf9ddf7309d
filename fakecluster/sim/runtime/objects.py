"""The object store: values, reference counts, primary copies and their loss."""

from __future__ import annotations

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from fakecluster.sim.runtime.object_values import Failure, Payload, Value
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.world.node_store import Hold, Room
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.world import World

if TYPE_CHECKING:
    from fakecluster.sim.runtime.tasks import Task

_MANY = 32


@dataclass(slots=True, eq=False, repr=False)
class StoredObject:
    """A small result lives with its owner. A large one, and any `ray.put`, lives on a `node`."""

    key: bytes
    owner: Process
    task: Task | None  # what makes it, for as long as it may have to be made again
    mark: bytes  # of its cluster
    value: Value | None = None
    node: Node | None = None
    copies: tuple[Node, ...] = ()
    references: int = 0
    lineage_holds: int = 0  # finished tasks that would need it, were they run again
    freed: bool = False
    was_read: bool = False
    was_lost: bool = False
    waiters: list[Callable[[StoredObject], object]] = field(default_factory=list)
    on_free: Callable[[], object] | None = None
    on_delete: Callable[[], object] | None = None  # when no lineage holds it either

    @property
    def size_bytes(self) -> int:
        return self.value.size_bytes if isinstance(self.value, Payload) else 0

    @property
    def requester(self) -> str:
        """The library whose task made it, if any, with the name of that task."""
        task = self.task
        return f"{task.requester} ({task.name})" if task and task.requester else ""

    @property
    def can_come_back(self) -> bool:
        """If not, it stays in the store for as long as it is in any task's lineage."""
        return self.node is None or (self.task is not None and self.task.max_retries != 0)

    def holders(self) -> list[Node]:
        """The live nodes that have a copy, the primary first."""
        return [node for node in dict.fromkeys((self.node, *self.copies)) if node and node.alive]


class ObjectStore:
    """One reference count serves every simulated process, since they share a heap."""

    def __init__(
        self,
        world: World,
        recompute: Callable[[Task], Failure | None],
        report_unread: Callable[[Process, Value], object],
        mark: bytes,
    ) -> None:
        self._world = world
        self._mark = mark
        self._recompute = recompute
        self._inline_limit = world.settings.max_direct_call_object_size
        self._stores = world.stores
        self._holds: dict[Process, weakref.WeakSet[Hold]] = {}
        self._watchers: dict[Callable[[StoredObject], object], set[StoredObject]] = {}
        self._unreferenced: deque[StoredObject] = deque()
        self._report_unread = report_unread
        self.by_key: dict[bytes, StoredObject] = {}
        self._lost: list[StoredObject] = []
        # In two steps: a retry must find its arguments gone, and a rerun its actor dead.
        world.on_node_lost.append(self._lose_primaries)
        world.on_node_death.append(self._recover_lost)

    def create(self, key: bytes, owner: Process, task: Task | None = None) -> StoredObject:
        """The caller must see that something refers to it before the next wait."""
        stored = self.by_key[key] = StoredObject(key, owner, task, self._mark)
        owner.owned_objects[stored] = None
        return stored

    def resolve(
        self, stored: StoredObject, value: Value, node: Node | None = None, in_store: bool = False
    ) -> None:
        """Give an object its value, made on `node`. One that has a value keeps it.

        It stays there if it is large or `in_store`.
        """
        if stored.value is not None:
            return
        if stored.freed:
            self._report_if_unread(stored, value)
            return
        stored.value = value
        if isinstance(value, Payload):
            self.retain(value.contained)
            if node is not None and (in_store or self.is_large(value)):
                self._pin(stored, node)
        if stored.node is None:
            if stored.was_lost and stored.owner.node:  # what takes its place goes in the store too
                stored.copies = (stored.owner.node,)
            self._leave_task(stored)
            stored.task = None
        elif stored.task is not None:
            stored.task.stored_outputs[stored] = None
        waiters, stored.waiters = stored.waiters, []
        if self._watchers:
            waiters += [watcher for watcher, watched in self._watchers.items() if stored in watched]
        stored.was_read |= bool(waiters)
        for waiter in waiters:
            waiter(stored)

    def is_large(self, payload: Payload) -> bool:
        """Whether it is too large to travel in a message, and so goes in a node's store."""
        return len(payload.data) >= self._inline_limit

    def has_free(self, size_bytes: int, node: Node | None) -> bool:
        return node is None or self._stores[node].has_free(size_bytes)

    @contextlib.contextmanager
    def room_for(self, size_bytes: int, node: Node | None) -> Iterator[None]:
        """Block until a node's store has room. Resolve the object at once after the `with`."""
        __tracebackhide__ = True
        kernel = self._world.kernel
        if node is None or not kernel.on_strand():
            yield
            return
        self.sweep()
        store, strand = self._stores[node], kernel.current
        room = Room(size_bytes, lambda: None)
        store.request(room)
        room.on_grant = lambda: kernel.wake(strand)
        try:
            kernel.wait(lambda: room.is_granted, f"room in the object store of {node.name}")
            yield
        finally:
            store.give_back(room)

    def wait_for_room(self, payload: Payload, node: Node | None) -> None:
        """Block until a result can be stored, if it is large and the store is full."""
        __tracebackhide__ = True
        if self.is_large(payload) and not self.has_free(payload.size_bytes, node):
            with self.room_for(payload.size_bytes, node):
                pass

    def retain(self, objects: Iterable[StoredObject]) -> None:
        for stored in objects:
            stored.references += 1
            if stored.freed:  # a task that is run again needs it
                stored.freed = False
                self.by_key[stored.key] = stored
                if stored.value is None:
                    self.recover(stored)
                elif isinstance(stored.value, Payload):
                    self.retain(stored.value.contained)

    def release(self, objects: Iterable[StoredObject]) -> None:
        """Safe in the garbage collector: what falls to zero is freed later, by a callback."""
        for stored in objects:
            stored.references -= 1
            if stored.references == 0:
                self._sweep_soon(stored)

    def keep_lineage(self, task: Task, needs: Iterable[StoredObject]) -> None:
        """Hold what a finished task needs to run again, until its large results have all gone."""
        self._drop_lineage(task)
        if task.stored_outputs and task.has_retry and self._world.settings.lineage_pinning_enabled:
            for stored in needs:
                is_inlined = stored.node is None and isinstance(stored.value, Payload)
                task.lineage += [stored, *(stored.value.contained if is_inlined else ())]  # type: ignore[union-attr]
            for stored in task.lineage:
                stored.lineage_holds += 1

    def sweep(self) -> None:
        while self._unreferenced:
            stored = self._unreferenced.popleft()
            if stored.references:
                continue
            if not stored.freed and (stored.can_come_back or not stored.lineage_holds):
                self._free(stored)
            if not stored.lineage_holds:
                self._delete(stored)

    def wait(
        self, objects: Sequence[StoredObject], why: str, timeout_s: float | None = None
    ) -> bool:
        """Block the running strand until all the objects have values. False on timeout."""
        __tracebackhide__ = True
        pending = [stored for stored in objects if stored.value is None]
        return self.wait_for_some(pending, len(pending), why, timeout_s)

    def wait_for_some(
        self,
        pending: Sequence[StoredObject],
        missing: int,
        why: str,
        timeout_s: float | None = None,
        stop_on_error: bool = False,
    ) -> bool:
        """Block until so many of these objects, none of which has a value yet, have got one."""
        __tracebackhide__ = True
        kernel = self._world.kernel
        strand = kernel.current

        def arrived(stored: StoredObject) -> None:
            nonlocal missing
            failed = stop_on_error and stored.value is not None and stored.value.is_error
            missing = 0 if failed else missing - 1
            if missing <= 0:
                kernel.wake(strand)

        if len(pending) > _MANY * missing:  # a loop around ray.wait would sign up with each anew
            self._watchers[arrived], pending = set(pending), ()
        for stored in pending:
            stored.waiters.append(arrived)
        try:
            return kernel.wait_interruptibly(lambda: missing <= 0, why, timeout_s)
        finally:
            self._watchers.pop(arrived, None)
            for stored in pending:
                if arrived in stored.waiters:
                    stored.waiters.remove(arrived)

    def is_local(self, stored: StoredObject, node: Node | None) -> bool:
        """Whether a process on the node could read a ready object with nothing fetched."""
        return stored.node is None or node is None or stored in self._stores[node]

    def prefetch(self, objects: Iterable[StoredObject], node: Node | None) -> None:
        """Leave copies on a node, as far as they fit. One can later replace a lost primary."""
        for stored in objects:
            if stored.node and node and self.has_free(stored.size_bytes, node):
                self._stores[node].fetch(stored)

    def fetch(self, objects: Sequence[StoredObject], reader: Process) -> Hold | None:
        """Start to bring ready objects to a process's node. None if nothing has to move."""
        node, is_missing = reader.node, False
        for stored in objects:
            stored.was_read = True
            if stored.node is not None:
                is_missing |= node is not None and stored not in self._stores[node].pinned
            elif stored.copies and node and node not in stored.copies:  # an error, for a lost one
                stored.copies += (node,)
        return self.open(objects, reader) if is_missing else None

    def open(self, objects: Sequence[StoredObject], reader: Process) -> Hold | None:
        """Keep ready objects in the memory of a process's node. None if all of them are small."""
        in_stores = [stored for stored in objects if stored.node is not None]
        return Hold(self._stores[reader.node], in_stores) if in_stores and reader.node else None

    def map(self, stored: StoredObject, reader: Process) -> Hold | None:
        """Keep an object in memory for a value that points into it, while its process lives."""
        if hold := self.open([stored], reader):
            if reader not in self._holds:
                self._holds[reader] = weakref.WeakSet()
            self._holds[reader].add(hold)
        return hold

    def mapped_by(self, reader: Process) -> list[StoredObject]:
        holds = list(self._holds.get(reader, ()))
        return cast("list[StoredObject]", [stored for hold in holds for stored in hold.objects])

    def wait_until_local(self, hold: Hold | None, timeout_s: float | None = None) -> bool:
        """Block until what a hold fetches has arrived or is lost. False on timeout."""
        __tracebackhide__ = True
        if hold is None or hold.store is None or hold.is_ready:
            return True
        kernel, store = self._world.kernel, hold.store
        strand = kernel.current
        store.on_arrival.append(wake := lambda: kernel.wake(strand))
        try:
            why = f"objects to come into the object store of {store.node.name}"
            return kernel.wait_interruptibly(lambda: hold.is_ready, why, timeout_s)
        finally:
            store.on_arrival.remove(wake)

    def orphan(self, owner: Process) -> None:
        """An owner's objects die with it, but for small values that borrowers already have."""
        for hold in self._holds.pop(owner, ()):
            hold.close()
        owned, owner.owned_objects = owner.owned_objects, {}
        for stored in owned:
            if stored.node is not None:
                self._drop_value(stored)
            self.resolve(stored, Failure("OWNER_DIED"))

    def _sweep_soon(self, stored: StoredObject) -> None:
        if not self._unreferenced:
            self._world.kernel.soon(self.sweep)
        self._unreferenced.append(stored)

    def _drop_lineage(self, task: Task) -> None:
        held, task.lineage = task.lineage, []
        for stored in held:
            stored.lineage_holds -= 1
            if not (stored.lineage_holds or stored.references):
                self._sweep_soon(stored)

    def _leave_task(self, stored: StoredObject) -> None:
        """It is no longer a reason to keep its task's lineage."""
        if (task := stored.task) is not None and stored in task.stored_outputs:
            del task.stored_outputs[stored]
            if not task.stored_outputs:
                self._drop_lineage(task)

    def _delete(self, stored: StoredObject) -> None:
        self._leave_task(stored)
        if stored.on_delete is not None:
            on_delete, stored.on_delete = stored.on_delete, None
            on_delete()

    def _report_if_unread(self, stored: StoredObject, value: Value | None) -> None:
        """As the owner's memory store does when it drops an error (IsUnhandledError)."""
        if value is not None and value.is_error and not stored.was_read:
            stored.was_read = True
            if isinstance(value, Payload) or value.kind == "WORKER_DIED":
                self._world.kernel.soon(lambda: self._report_unread(stored.owner, value))

    def _pin(self, stored: StoredObject, node: Node) -> None:
        stored.node = node
        self._stores[node].pin(stored)

    def _drop_value(self, stored: StoredObject) -> None:
        assert isinstance(stored.value, Payload)
        self._stores.delete(stored)
        self.release(stored.value.contained)
        stored.value = None

    def _free(self, stored: StoredObject) -> None:
        stored.freed = True
        del self.by_key[stored.key]
        stored.owner.owned_objects.pop(stored, None)
        self._report_if_unread(stored, stored.value)
        stored.owner.note_release()
        if stored.node is not None:
            self._drop_value(stored)
        elif isinstance(stored.value, Payload):  # kept, in case it is in some task's lineage
            self.release(stored.value.contained)
        if stored.on_free is not None:
            on_free, stored.on_free = stored.on_free, None
            on_free()

    def _lose_primaries(self, node: Node) -> None:
        store = self._stores[node]
        for stored in cast("list[StoredObject]", [*store.pinned, *store.spilled]):
            replica = next((copy for copy in stored.copies if copy.alive), None)
            if replica is None:
                self._drop_value(stored)
                stored.was_lost = True
                self._lost.append(stored)
            else:
                store.delete(stored)
                stored.copies = tuple(copy for copy in stored.copies if copy is not replica)
                self._pin(stored, replica)

    def _recover_lost(self, _: Node) -> None:
        lost, self._lost = self._lost, []
        for stored in lost:
            if stored.value is None:
                self.recover(stored)

    def recover(self, stored: StoredObject) -> None:
        """Have a lost object made again, or give it the reason why it cannot be."""
        failure: Failure | None
        owner = stored.owner
        if not owner.alive or (owner.node is not None and not owner.node.alive):
            failure = Failure("OWNER_DIED")
        elif stored.task is None:
            failure = Failure("OBJECT_UNRECONSTRUCTABLE_PUT")
        else:
            failure = self._recompute(stored.task)
        if failure is not None:
            self.resolve(stored, failure)

"""The objects that a generator task yields, as its caller reads them."""

from __future__ import annotations

from collections.abc import Callable

from fakecluster.sim.runtime.object_values import Failure, Payload, Value
from fakecluster.sim.runtime.objects import ObjectStore, StoredObject
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.nodes import Node

_END = Failure("END_OF_STREAMING_GENERATOR")
_FIRST_INDEX = 2  # index 1 is the generator's own ref


class Stream:
    """A generator's items, each kept alive until the caller has read it."""

    def __init__(self, task: Task, store: ObjectStore, backpressure: int) -> None:
        self._task = task
        self._store = store
        self._backpressure = backpressure
        self._unread: dict[int, StoredObject] = {}
        self._deleted = False
        self._ending: Value | None = None
        self.written = self.read_count = self._position = 0
        self.on_read: Callable[[], object] = lambda: None

    @property
    def exhausted(self) -> bool:
        return self._ending is not None and self.read_count >= self.written

    @property
    def unread_items(self) -> list[StoredObject]:
        return [item for position, item in self._unread.items() if position < self.written]

    def has_room(self) -> bool:
        unread = self._position + 1 - self.read_count  # a retry may be behind the reader
        return self._deleted or self._backpressure <= 0 or unread < self._backpressure

    def write(self, position: int, payload: Payload, node: Node | None) -> None:
        """A retry writes from the start again; items that still have a value keep it."""
        if self._ending is not None and position >= self.written:  # its length is known by now
            return
        self._position, self.written = position, max(self.written, position + 1)
        if position >= self.read_count and not self._deleted:
            self._store.resolve(self._item(position), payload, node)
        elif lost := self._store.by_key.get(self._task.object_key(position + _FIRST_INDEX)):
            self._store.resolve(lost, payload, node)

    def append_error(self, payload: Payload, node: Node | None) -> None:
        self.write(self.written, payload, node)

    def end(self, error: Value | None) -> None:
        self._ending = self._ending or error or _END
        for position, item in list(self._unread.items()):
            if position >= self.written:
                self._store.resolve(item, self._ending)

    def peek(self, ahead: int = 0) -> StoredObject:
        item = self._item(self.read_count + ahead)
        if self._ending is not None and self.read_count + ahead >= self.written:
            self._store.resolve(item, self._ending)
        return item

    def read(self) -> StoredObject | None:
        """The next item, or None if it is not there. The caller must refer to it at once."""
        if self.read_count >= self.written:
            return None
        item = self._unread.pop(self.read_count)
        self.read_count += 1
        self._store.release([item])
        self.on_read()
        return item

    def delete(self) -> None:
        self._deleted = True
        self._store.release(self._unread.values())
        self._unread.clear()
        self.on_read()

    def _item(self, position: int) -> StoredObject:
        if position not in self._unread:
            key = self._task.object_key(position + _FIRST_INDEX)
            self._unread[position] = self._store.create(key, self._task.owner, self._task)
            self._store.retain([self._unread[position]])
        return self._unread[position]

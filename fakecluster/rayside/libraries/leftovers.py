"""Finalizes what a library leaves behind, at the moment when its cluster ends.

Otherwise the garbage collector would do it in the middle of a later test. The finalizers would then
start actors in that test's cluster, or real Ray if there is none.
"""

from __future__ import annotations

import contextlib
import gc
import weakref
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from fakecluster.sim.patching.table import BriefPatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_NO_NEW_CLUSTER = BriefPatchTable()
_NO_NEW_CLUSTER.value("ray._private.auto_init_hook:enable_auto_connect", False, "It starts Ray.")


class OpenIterators:
    """The generators behind Ray Data's iterators. One that is left unfinished has work to do."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._open: weakref.WeakKeyDictionary[Generator[Any], None] = weakref.WeakKeyDictionary()
        self._closed: weakref.WeakSet[Generator[Any]] = weakref.WeakSet()

    def watch(self, generator: Generator[Any]) -> Iterator[Any]:
        """Yield the generator's items, and raise if the cluster's end has cut them off."""
        self._open[generator] = None
        yield from generator
        self._open.pop(generator, None)
        if generator in self._closed:
            raise ConnectionError("The cluster that this iterator reads from has been stopped.")

    def close_all(self) -> None:
        if not self._host.kernel.on_strand():  # closing waits for the iterator's threads
            return
        with _NO_NEW_CLUSTER.applied():
            for generator in list(self._open):
                self._closed.add(generator)
                with contextlib.suppress(Exception):  # it reports to an actor that is gone
                    generator.close()
        self._open.clear()


def collect_garbage(host: Host) -> None:
    if host.kernel.on_strand() and host.kernel.current.thrown is None:
        with _NO_NEW_CLUSTER.applied():
            host.kernel.settle()  # the dead workers end their own coroutines, where nobody sees it
            gc.collect()

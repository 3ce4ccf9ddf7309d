"""Makes the libraries' own choices follow the cluster's seed, and their clocks the virtual one."""

from __future__ import annotations

import itertools
import os
import random
import uuid
import zlib
from collections.abc import Iterator, MutableSet
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.real_time import real
from fakecluster.sim.patching import default_arguments
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

# Not where they draw for the user, who may have seeded that.
_SEEDED = (
    "ray._common.utils",
    "ray.air.execution",
    "ray.data._internal.execution",
    "ray.serve",
    "ray.tune.experiment",
    "ray.tune.schedulers",
    "ray.tune.search.basic_variant",
)
_STAMPS = ("ray.tune.utils.util:date_str", "ray.train.v2._internal.util:date_str")
_run_serials = itertools.count(1)
PATCHES = PatchTable()


class _Random:
    """Stands in for `random` and `uuid`. Serve pickles modules by value, so it has no state."""

    host: Host | None = None

    @property
    def generator(self) -> Any:
        return self.host.session.library_random if self.host and self.host.session else random

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(next(x for x in (self.generator, random, uuid) if hasattr(x, name)), name)

    def uuid4(self) -> uuid.UUID:
        return uuid.UUID(int=self.generator.getrandbits(128), version=4)

    def shuffle(self, items: list[Any]) -> None:
        if items and hasattr(items[0], "binary"):  # Tune's refs, which come from a set
            items.sort(key=lambda ref: ref.binary()[::-1])
        self.generator.shuffle(items)


class OrderedSet(MutableSet[Any]):
    """A set in the order of insertion, for members whose hashes follow their addresses."""

    def __init__(self) -> None:
        self._members: dict[Any, None] = {}

    def __contains__(self, value: object) -> bool:
        return value in self._members

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def add(self, value: Any) -> None:
        self._members[value] = None

    def discard(self, value: Any) -> None:
        self._members.pop(value, None)


@PATCHES.on_import("ray._common.utils")
def _draw_from_cluster(*, host: Host, patches: Patches) -> None:
    """Make the stand-in for `random` draw from this simulation's clusters."""
    patches.attribute(_Random, "host", host)


@PATCHES.on_import(*_SEEDED, *_STAMPS)
def _expect() -> None:
    """Check that these exist. `adapt` goes by their names, so it would miss one that has moved."""


def stable_hash(text: str) -> int:
    return zlib.crc32(text.encode())


def adapt(patches: Patches, module: ModuleType) -> None:
    """Replace the sources of chance and time that one module of a library has imported."""
    namespace = vars(module)
    for source in (random, uuid) if module.__name__.startswith(_SEEDED) else ():
        if namespace.get(source.__name__) is source:
            patches.attribute(module, source.__name__, _Random())
    if "date_str" in namespace:
        patches.attribute(module, "date_str", _unique_stamp)
    default_arguments.hold_virtual_clocks(module)


def _unique_stamp(*_: object, **__: object) -> str:
    """Name a run's folder by real time. By virtual time, it would resume an earlier test's run."""
    return f"{real.strftime('%Y-%m-%d_%H-%M-%S')}_{os.getpid()}-{next(_run_serials):06}"

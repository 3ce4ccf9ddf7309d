"""Replaces each of Ray's compiled clients, so that none dials a simulated address."""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import TYPE_CHECKING, Any

import ray

from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.core.global_state import GlobalStateAccessor
from fakecluster.rayside.core.pubsub import GcsErrorSubscriber, GcsLogSubscriber
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.patching import copies
from fakecluster.sim.patching.undo import Patches, require

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_SIMULATED = (GcsClient, GlobalStateAccessor, GcsErrorSubscriber, GcsLogSubscriber)
_REFUSED = ("InnerGcsClient", "RayletClient")
# A library is searched once, and a user's module every time.
_unsearched = copies.Unsearched()
_holders: weakref.WeakSet[ModuleType] = weakref.WeakSet()


def install(host: Host, patches: Patches) -> None:
    fakes = {kind.__name__: _connected(kind, host) for kind in _SIMULATED}
    fakes |= {name: _refused(name) for name in _REFUSED}
    reals = {name: require(ray._raylet, name) for name in fakes}
    patches.callback(_rebind, fakes, reals)  # modules imported meanwhile will hold ours
    _rebind(reals, fakes)


def _connected(kind: type, host: Host) -> type:
    """The class with Ray's constructor, whose address can only mean the running cluster."""

    def connect(client: Any, *_: object, **__: object) -> None:
        kind.__init__(client, host.running_session())  # type: ignore[misc]

    return type(kind.__name__, (kind,), {"__init__": connect, "__module__": "ray._raylet"})


def _refused(name: str) -> type:
    def refuse(*_: object, **__: object) -> None:
        raise refusal(f"Ray's {name}")

    return type(name, (), {"__init__": refuse, "standalone": refuse, "__module__": "ray._raylet"})


def _rebind(old: dict[str, type], new: dict[str, type]) -> None:
    """Some 50 of Ray's modules import these by name, as may any other."""
    for name, module in _unsearched.items():
        _unsearched.tick_off(name)
        if old.keys() & copies.namespace_of(module).keys():
            _holders.add(module)
    for namespace in (*map(copies.namespace_of, list(_holders)), *copies.user_namespaces()):
        for name in old.keys() & namespace.keys():
            if namespace[name] is old[name]:
                namespace[name] = new[name]

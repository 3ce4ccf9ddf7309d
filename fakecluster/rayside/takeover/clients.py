"""Replaces each of Ray's compiled clients, so that none dials a simulated address."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.core.global_state import GlobalStateAccessor
from fakecluster.rayside.core.pubsub import GcsErrorSubscriber, GcsLogSubscriber
from fakecluster.rayside.stand_ins import refusing
from fakecluster.sim.patching.table import PatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()


def _connected(kind: type, host: Host) -> type:
    """Our class with Ray's constructor, whose address can only mean the running cluster."""

    def connect(client: Any, *_: object, **__: object) -> None:
        kind.__init__(client, host.running_session())  # type: ignore[misc]

    return type(kind.__name__, (kind,), {"__init__": connect, "__module__": "ray._raylet"})


def _refused(name: str) -> type:
    refuse = refusing(f"Ray's {name}")
    return type(name, (), {"__init__": refuse, "standalone": refuse, "__module__": "ray._raylet"})


for _kind in (GcsClient, GlobalStateAccessor, GcsErrorSubscriber, GcsLogSubscriber):

    @PATCHES.computed(f"ray._raylet:{_kind.__name__}")
    def _stand_in(kind: type = _kind, *, host: Host) -> type:
        """Ray's own would dial a simulated address."""
        return _connected(kind, host)


for _name in ("InnerGcsClient", "RayletClient"):
    PATCHES.value(f"ray._raylet:{_name}", _refused(_name), "It has no stand-in.")

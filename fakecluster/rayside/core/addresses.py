"""Which addresses mean the simulated GCS and its raylets. Nothing real listens at them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fakecluster.sim.world.cloud import HEAD_IP
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

GCS_ADDRESS = f"{HEAD_IP}:1"
DASHBOARD_PORT = 2
DASHBOARD = f"{HEAD_IP}:{DASHBOARD_PORT}"
DEFAULT_GCS_PORT = 6379
_LAST_REAL_PORT = 65535


def raylet_port(node: Node) -> int:
    return _LAST_REAL_PORT + node.serial


def is_gcs(session: Session | None, address: str) -> bool:
    """Also by the port that `ray start` was given, or would have taken."""
    host, _, port = address.rpartition(":")
    is_alias = session is not None and port == str(session.gcs_port)
    return address == GCS_ADDRESS or (is_alias and host in (HEAD_IP, "localhost", "0.0.0.0"))


def is_simulated(session: Session | None, address: str) -> bool:
    return is_gcs(session, address) or _port(address) > _LAST_REAL_PORT


def node_at(session: Session | None, address: str) -> Node | None:
    """The live node that answers there: the head, for the GCS."""
    if session is None:
        return None
    if is_gcs(session, address):
        return session.world.head
    port = _port(address)
    return next((node for node in session.world.nodes.values() if raylet_port(node) == port), None)


def _port(address: str) -> int:
    port = address.rpartition(":")[2]
    return int(port) if port.isdecimal() else 0

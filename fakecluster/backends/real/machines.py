"""The machines of a real cluster, and what the GCS says of the Ray node on each."""

from __future__ import annotations

import collections
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ray.core.generated import autoscaler_pb2, common_pb2

from fakecluster.backends.real.spawner import Daemons
from fakecluster.backends.real.wall_clock import Timeline
from fakecluster.errors import unknown_name
from fakecluster.record import events
from fakecluster.record.status import NodeInfo

GCS_TIMEOUT_S = 10
_STATUS = autoscaler_pb2.NodeStatus
_CAUSES_OF_DEATH = {
    "EXPECTED_TERMINATION": "terminated",
    "UNEXPECTED_TERMINATION": "died",
    "AUTOSCALER_DRAIN_PREEMPTED": "preempted",
    "AUTOSCALER_DRAIN_IDLE": "idle",
}


@dataclass(eq=False)
class LocalMachine:
    """A cloud instance. Its `id` is also the id of the Ray node that it runs."""

    id: str
    pool: str
    name: str = ""
    is_head: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)
    daemons: Daemons = field(default_factory=Daemons)
    ray_was_killed: bool = False
    booted: bool = False
    gone: bool = False
    reached: set[str] = field(default_factory=set)  # the kinds of event recorded so far

    @property
    def may_run_ray(self) -> bool:
        return not (self.gone or self.ray_was_killed)


class Machines:
    """Every machine that the cluster ever had. Nodes' events come from comparing with the GCS."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._lock = threading.RLock()
        self._by_id: dict[str, LocalMachine] = {}
        self._joined: list[LocalMachine] = []
        self._serials: collections.Counter[str] = collections.Counter()

    def add(self, machine: LocalMachine) -> LocalMachine:
        with self._lock:
            if machine.is_head:
                machine.name = "head"
            else:
                self._serials[machine.pool] += 1
                machine.name = f"{machine.pool}-{self._serials[machine.pool]}"
            self._by_id[machine.id] = machine
        return machine

    def all(self) -> list[LocalMachine]:
        with self._lock:
            return list(self._by_id.values())

    def running(self) -> list[LocalMachine]:
        return [machine for machine in self.all() if not machine.gone]

    def find(self, id_or_name: str) -> LocalMachine:
        known = self.all()
        for machine in known:
            if id_or_name in (machine.id, machine.name):
                return machine
        raise unknown_name("node", id_or_name, (machine.name for machine in known))

    def record(self, kind: str, machine: LocalMachine, detail: str = "") -> None:
        """Note that the machine has reached a stage, unless that is known."""
        with self._lock:
            if kind not in machine.reached:
                machine.reached.add(kind)
                self._timeline.record(kind, machine.pool, machine.name, detail)
                if kind == events.NODE_ALIVE:
                    self._joined.append(machine)

    def observe(self, gcs: Any) -> list[NodeInfo]:
        """Record what has changed, and return the live nodes in the order that they joined."""
        reply = autoscaler_pb2.GetClusterResourceStateReply.FromString(
            gcs.get_cluster_resource_state(timeout_s=GCS_TIMEOUT_S)
        )
        states = {state.node_id.hex(): state for state in reply.cluster_resource_state.node_states}
        for machine in self.all():
            if machine.id not in states or events.NODE_DEAD in machine.reached:
                continue
            self.record(events.NODE_ALIVE, machine)
            if states[machine.id].status == _STATUS.DRAINING:
                self.record(events.NODE_DRAINING, machine)
            elif states[machine.id].status == _STATUS.DEAD:
                self.record(events.NODE_DEAD, machine, _cause_of_death(gcs, machine))
        with self._lock:
            return [
                _describe(machine, states[machine.id])
                for machine in self._joined
                if machine.id in states and events.NODE_DEAD not in machine.reached
            ]


def _cause_of_death(gcs: Any, machine: LocalMachine) -> str:
    for node in gcs.get_all_node_info(timeout=GCS_TIMEOUT_S).values():
        if node.node_id.hex() == machine.id:
            reason = common_pb2.NodeDeathInfo.Reason.Name(node.death_info.reason)
            return _CAUSES_OF_DEATH.get(reason, "")
    return ""


def _describe(machine: LocalMachine, state: Any) -> NodeInfo:
    return NodeInfo(
        id=machine.id,
        name=machine.name,
        pool=machine.pool,
        ip=state.node_ip_address,
        is_head=machine.is_head,
        resources=dict(sorted(state.total_resources.items())),
        available=dict(sorted(state.available_resources.items())),
        labels=dict(sorted(state.labels.items())),
        idle=state.status == _STATUS.IDLE,
        draining=state.status == _STATUS.DRAINING,
    )

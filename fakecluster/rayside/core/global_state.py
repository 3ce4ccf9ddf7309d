"""Stands in for Ray's GlobalStateAccessor: behind `ray.nodes()` and the other tables."""

from __future__ import annotations

import json
from typing import Any

from ray.core.generated import common_pb2, gcs_pb2

from fakecluster.rayside.core import addresses, reports, usage
from fakecluster.rayside.core.codec import death_cause
from fakecluster.rayside.core.gcs import GcsConnection
from fakecluster.rayside.core.identity import worker_id
from fakecluster.rayside.core.reports import timestamp_ms
from fakecluster.sim.runtime.actors import Actor
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.runtime.tasks import Attempt
from fakecluster.sim.world.groups import Group
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import to_floats


class GlobalStateAccessor(GcsConnection):
    def connect(self) -> bool:
        return True

    def add_worker_info(self, row: bytes) -> bool:
        """Accept and drop a driver's traceback, which Ray's excepthook sends."""
        return True

    def get_system_config(self) -> str:
        return json.dumps(dict(self._world.spec.system_config))

    def get_internal_kv(self, namespace: bytes, key: bytes) -> bytes | None:
        return self._session.kv.get((namespace, key))

    def get_node_table(self) -> list[dict[str, Any]]:
        self._round_trip()
        nodes = [*self._world.nodes.values(), *self._world.dead_nodes]
        return [_node_entry(node) for node in sorted(nodes, key=lambda node: node.serial)]

    def get_all_total_resources(self) -> list[bytes]:
        self._round_trip()
        return [
            gcs_pb2.TotalResources(
                node_id=bytes.fromhex(node.id), resources_total=node.total_resources()
            ).SerializeToString()
            for node in self._world.nodes.values()
        ]

    def get_all_available_resources(self) -> list[bytes]:
        self._round_trip()
        return [
            gcs_pb2.AvailableResources(
                node_id=bytes.fromhex(node.id), resources_available=node.available_resources()
            ).SerializeToString()
            for node in self._world.nodes.values()
        ]

    def get_placement_group_table(self) -> list[bytes]:
        self._round_trip()
        return [self._group_row(group) for group in self._world.groups.all.values()]

    def get_placement_group_info(self, group_id: Any) -> bytes | None:
        self._round_trip()
        group = self._session.find_group(group_id)
        return self._group_row(group) if group else None

    def get_placement_group_by_name(self, name: str, namespace: str) -> bytes | None:
        self._round_trip()
        group = self._session.named_group(name, namespace)
        return self._group_row(group) if group else None

    def _group_row(self, group: Group) -> bytes:
        return bytes(reports.group_row(self._world, group).SerializeToString())

    def get_actor_table(self, job_id: Any = None, state: str | None = None) -> list[bytes]:
        self._round_trip()
        return [
            _actor_row(actor)
            for actor in self._session.runtime.actors.by_id.values()
            if state in (None, actor.state)
            and (job_id is None or job_id.hex() == actor.creation.job.id)
        ]

    def get_actor_info(self, actor_id: Any) -> bytes | None:
        self._round_trip()
        actor = self._session.find_actor(actor_id)
        return _actor_row(actor) if actor else None

    def get_task_events(self) -> list[bytes]:
        """Return the spans that `ray.timeline` draws: one for each attempt that has run."""
        self._round_trip()
        return [
            _span(attempt)
            for attempt in self._session.runtime.ledger.attempts
            if attempt.started_ns is not None and attempt.ended_ns is not None
        ]

    def get_job_table(self, **_: object) -> list[bytes]:
        self._round_trip()
        return [reports.job_row(job).SerializeToString() for job in self._session.runtime.jobs]

    def get_next_job_id(self) -> int:
        self._round_trip()
        return next(self._session.runtime.job_numbers)

    def get_all_resource_usage(self) -> bytes:
        self._round_trip()
        return bytes(usage.in_full(self._world).resource_usage_data.SerializeToString())

    def get_worker_table(self) -> list[bytes]:
        self._round_trip()
        return [_worker_row(worker) for worker in self._session.runtime.workers.by_pid.values()]


def _worker_row(worker: Process) -> bytes:
    assert worker.node is not None
    row = gcs_pb2.WorkerTableData(is_alive=True, worker_type="WORKER", pid=worker.pid)
    address = row.worker_address
    address.worker_id, address.ip_address = worker_id(worker.pid), worker.node.ip
    address.node_id = bytes.fromhex(worker.node.id)
    row.worker_info["node_ip_address"] = worker.node.ip.encode()
    row.worker_info["plasma_store_socket"] = f"plasma-{worker.node.name}".encode()
    return bytes(row.SerializeToString())


def _node_entry(node: Node) -> dict[str, Any]:
    reason = node.death.reason.name if node.death else "UNSPECIFIED"
    return {
        "NodeID": node.id,
        "Alive": node.alive,
        "alive": node.alive,
        "NodeManagerAddress": node.ip,
        "NodeManagerHostname": node.name,
        "NodeName": node.ray_name,
        "NodeManagerPort": addresses.raylet_port(node),
        "ObjectManagerPort": 0,
        "ObjectStoreSocketName": f"plasma-{node.name}",
        "RayletSocketName": f"raylet-{node.name}",
        "MetricsExportPort": 0,
        "MetricsAgentPort": 0,
        "DashboardAgentListenPort": 0,
        "RuntimeEnvAgentPort": 0,
        "DeathReason": common_pb2.NodeDeathInfo.Reason.Value(reason),
        "DeathReasonMessage": node.death.message if node.death else "",
        "Resources": node.registered_resources() if node.alive else {},
        "Labels": dict(node.labels),
    }


def _span(attempt: Attempt) -> bytes:
    assert attempt.node is not None and attempt.pid is not None
    row = gcs_pb2.TaskEvents(task_id=attempt.task_id, attempt_number=attempt.number)
    profile = row.profile_events
    profile.component_type, profile.component_id = "worker", worker_id(attempt.pid)
    profile.node_ip_address = attempt.node.ip
    profile.events.add(
        event_name=f"task::{attempt.name}",
        start_time=timestamp_ms(attempt.started_ns) * 10**6,
        end_time=timestamp_ms(attempt.ended_ns) * 10**6,
        extra_data=json.dumps({"name": attempt.function_name, "task_id": attempt.task_id.hex()}),
    )
    return bytes(row.SerializeToString())


def _actor_row(actor: Actor) -> bytes:
    row = gcs_pb2.ActorTableData(
        actor_id=actor.id,
        job_id=bytes.fromhex(actor.creation.job.id),
        class_name=actor.class_name,
        name=actor.name,
        ray_namespace=actor.namespace,
        state=actor.state,
        is_detached=actor.detached,
        num_restarts=actor.restarts,
        num_restarts_due_to_lineage_reconstruction=actor.revivals,
        num_restarts_due_to_node_preemption=actor.restarts_after_preemption,
        max_restarts=actor.max_restarts,
        repr_name=actor.repr_name,
        start_time=timestamp_ms(actor.started_ns),
        end_time=timestamp_ms(actor.ended_ns),
        timestamp=timestamp_ms(actor.ended_ns or actor.started_ns),
        required_resources=to_floats(actor.creation.request.hold if actor.creation.request else ()),
    )
    if actor.process is not None and actor.process.node is not None:
        row.pid, row.node_id = actor.process.pid, bytes.fromhex(actor.process.node.id)
        row.address.node_id, row.address.ip_address = row.node_id, actor.process.node.ip
        row.address.worker_id = worker_id(row.pid)
    if actor.death is not None:
        row.death_cause.CopyFrom(death_cause(actor.death))
    return bytes(row.SerializeToString())

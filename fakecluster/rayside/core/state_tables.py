"""The rows behind the lists of `ray.util.state`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from google.protobuf.json_format import MessageToDict

from fakecluster.rayside.core import memory_reports, reports
from fakecluster.rayside.core.codec import death_cause
from fakecluster.rayside.core.identity import worker_id
from fakecluster.rayside.core.reports import timestamp_ms
from fakecluster.sim.runtime.processes import Ended, Process
from fakecluster.sim.world.leases import Request
from fakecluster.sim.world.nodes import Exit, Node
from fakecluster.sim.world.resources import to_floats
from fakecluster.spec import labels

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

Row = dict[str, Any]
_DEATH_PREFIXES = {
    Exit.EXPECTED_TERMINATION: "Expected termination",
    Exit.UNEXPECTED_TERMINATION: "Unexpected termination",
    Exit.AUTOSCALER_DRAIN_PREEMPTED: "Terminated due to preemption",
    Exit.AUTOSCALER_DRAIN_IDLE: "Terminated due to idle (no Ray activity)",
}


def _state_message(node: Node) -> str | None:
    return f"{_DEATH_PREFIXES[node.death.reason]}: {node.death.message}" if node.death else None


def _nodes(session: Session) -> Iterator[Row]:
    for node in (*session.world.nodes.values(), *session.world.dead_nodes):
        yield {
            "node_id": node.id,
            "node_ip": node.ip,
            "node_name": node.ray_name,
            "is_head_node": node.is_head,
            "state": "ALIVE" if node.alive else "DEAD",
            "state_message": _state_message(node),
            "resources_total": node.registered_resources(),
            "labels": dict(node.labels),
            "start_time_ms": timestamp_ms(node.joined_ns),
            "end_time_ms": 0 if node.alive else timestamp_ms(node.died_ns),
        }


def _placement(request: Request | None) -> Row:
    if request is None:
        return {"required_resources": {}}
    group = request.group
    amounts = group.demand_of(request.hold, request.bundle_index).items() if group else request.hold
    return {
        "required_resources": to_floats(amounts),
        "placement_group_id": group and group.id,
        "label_selector": labels.as_expressions(request.selectors[0]),
    }


def _actors(session: Session) -> Iterator[Row]:
    for actor in session.runtime.actors.by_id.values():
        process = actor.process
        yield {
            "actor_id": actor.id.hex(),
            "class_name": actor.class_name,
            "repr_name": actor.repr_name,
            "state": actor.state,
            "job_id": actor.creation.job.id,
            "name": actor.name,
            "node_id": process.node.id if process and process.node else None,
            "pid": process.pid if process else 0,
            "ray_namespace": actor.namespace,
            "is_detached": actor.detached,
            "num_restarts": actor.restarts,
            "num_restarts_due_to_lineage_reconstruction": actor.revivals,
            "num_restarts_due_to_node_preemption": actor.restarts_after_preemption,
            "death_cause": actor.death
            and MessageToDict(death_cause(actor.death), preserving_proto_field_name=True),
            **_placement(actor.creation.request),
        }


def _tasks(session: Session) -> Iterator[Row]:
    for attempt in session.runtime.ledger.attempts:
        driver_task_id = "ff" * 20 + attempt.job.id
        yield {
            "task_id": attempt.task_id.hex(),
            "attempt_number": attempt.number,
            "name": attempt.name,
            "func_or_class_name": attempt.function_name,
            "state": attempt.state,
            "type": attempt.kind,
            "language": "PYTHON",
            "job_id": attempt.job.id,
            "actor_id": attempt.actor_id and attempt.actor_id.hex(),
            "parent_task_id": attempt.parent_id.hex() if attempt.parent_id else driver_task_id,
            "node_id": attempt.node and attempt.node.id,
            "worker_id": attempt.pid and worker_id(attempt.pid).hex(),
            "worker_pid": attempt.pid,
            "error_type": attempt.error_type,
            "error_message": attempt.error_message,
            "creation_time_ms": timestamp_ms(attempt.created_ns),
            "start_time_ms": timestamp_ms(attempt.started_ns) or None,
            "end_time_ms": timestamp_ms(attempt.ended_ns) or None,
            **_placement(attempt.request),
        }


def _groups(session: Session) -> Iterator[Row]:
    for group in session.world.groups.all.values():
        owner = session.runtime.group_owners.get(group)
        yield {
            "placement_group_id": group.id,
            "name": group.name,
            "creator_job_id": group.id[-8:],
            "state": group.state,
            "is_detached": owner is not None and owner.detached,
            "stats": {"scheduling_state": reports.scheduling_state(session.world, group)},
            "bundles": [
                {
                    "bundle_id": {"placement_group_id": group.id, "bundle_index": bundle.index},
                    "unit_resources": to_floats(bundle.amounts),
                    "node_id": bundle.node_id,
                    "label_selector": labels.as_expressions(bundle.selector),
                }
                for bundle in group.bundles
            ],
        }


def _jobs(session: Session) -> Iterator[Row]:
    for job in session.runtime.jobs:
        yield {
            "job_id": job.id,
            "submission_id": None,
            "type": "DRIVER",
            "entrypoint": "",
            "status": "RUNNING" if job.ended_ns is None else "SUCCEEDED",
            "start_time": timestamp_ms(job.started_ns),
            "end_time": timestamp_ms(job.ended_ns),
        }


def _workers(session: Session) -> Iterator[Row]:
    runtime = session.runtime
    drivers = [job.driver for job in runtime.jobs if job.ended_ns is None]
    for process in (*drivers, *runtime.workers.by_pid.values()):
        yield {**_worker(process), "is_alive": True, "end_time_ms": 0}
    for ended in runtime.workers.ended:
        yield {
            **_worker(ended),
            "is_alive": False,
            "exit_type": ended.death.exit_type,
            "exit_detail": ended.death.message,
            "end_time_ms": timestamp_ms(ended.ended_ns),
        }


def _worker(process: Process | Ended) -> Row:
    return {
        "worker_id": worker_id(process.pid).hex(),
        "start_time_ms": timestamp_ms(process.started_ns),
        **_where(process),
    }


def _objects(session: Session) -> Iterator[Row]:
    for reference in memory_reports.references(session):
        holder = _where(reference.process)
        yield {
            "object_id": reference.object_id.hex(),
            "object_size": reference.size_bytes,
            "task_status": reference.task_status,
            "attempt_number": reference.attempt + 1,
            "reference_type": reference.kind,
            "call_site": "disabled",
            "type": holder["worker_type"],
            **holder,
        }


def _where(process: Process | Ended) -> Row:
    assert process.node is not None
    return {
        "worker_type": "WORKER" if process.is_worker else "DRIVER",
        "node_id": process.node.id,
        "ip": process.node.ip,
        "pid": process.pid,
    }


TABLES: dict[str, Callable[[Session], Iterator[Row]]] = {
    "nodes": _nodes,
    "actors": _actors,
    "tasks": _tasks,
    "placement_groups": _groups,
    "jobs": _jobs,
    "workers": _workers,
    "objects": _objects,
}

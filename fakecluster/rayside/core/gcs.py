"""Stands in for Ray's GcsClient: the key-value store, the autoscaler's calls, and drain."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ray
from ray._private import ray_constants
from ray.core.generated import autoscaler_pb2, gcs_pb2
from ray.exceptions import RaySystemError

from fakecluster.rayside.core import reports, usage
from fakecluster.rayside.stand_ins import StandIn
from fakecluster.record import events
from fakecluster.sim.world.cloud import TERMINATED
from fakecluster.sim.world.leases import Loss, LossKind, Request
from fakecluster.sim.world.nodes import Departure, Exit
from fakecluster.sim.world.resources import to_amounts, to_floats
from fakecluster.sim.world.world import World

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

RPC_S = 0.001  # a query takes time, so that a loop that polls lets others run
_V1_STATUS = ray_constants.DEBUG_AUTOSCALING_STATUS.encode()


def _bytes(text: str | bytes | None) -> bytes:
    return text.encode() if isinstance(text, str) else text or b""


def _key(key: str | bytes) -> bytes:
    if (encoded := _bytes(key)).startswith(b"@namespace_"):
        raise RaySystemError("Key can't start with @namespace_")
    return encoded


class GcsConnection(StandIn):
    """The base of the stand-ins that query the GCS."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._world = session.world

    def _round_trip(self) -> None:
        self._session.check_reachable()
        self._world.kernel.round_trip(RPC_S)

    def get_draining_nodes(self, timeout: Any = None) -> dict[str, int]:
        self._round_trip()
        return {n.id: n.drain.deadline_ms for n in self._world.nodes.values() if n.drain}


class GcsClient(GcsConnection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.address = session.address
        self.cluster_id = session.cluster_id

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("async_"):
            return super().__getattr__(name)
        method = getattr(self, name.removeprefix("async_"))

        @functools.wraps(method)
        async def call(*args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        return call

    def pin_runtime_env_uri(self, uri: str, expiration_s: int, timeout: Any = None) -> None:
        self._session.worker_setup.pin(uri, expiration_s)

    def is_gcs_leader(self) -> bool:
        return True

    is_gcs_leader_local = is_gcs_leader

    def internal_kv_get(self, key: bytes, namespace: Any = None, timeout: Any = None) -> Any:
        self._world.kernel.poll()
        if key == _V1_STATUS:
            self._session.refresh_status()
        return self._session.kv.get((_bytes(namespace), _key(key)))

    def internal_kv_multi_get(
        self, keys: Iterable[bytes], namespace: Any = None, timeout: Any = None
    ) -> dict[bytes, bytes]:
        found = {key: self.internal_kv_get(key, namespace) for key in keys}
        return {key: value for key, value in found.items() if value is not None}

    def internal_kv_exists(self, key: bytes, namespace: Any = None, timeout: Any = None) -> bool:
        return (_bytes(namespace), _key(key)) in self._session.kv

    def internal_kv_keys(
        self, prefix: bytes, namespace: Any = None, timeout: Any = None
    ) -> list[bytes]:
        self._session.worker_setup.collect_packages()
        space, start = _bytes(namespace), _key(prefix)
        return [key for where, key in self._session.kv if where == space and key.startswith(start)]

    def internal_kv_put(
        self,
        key: bytes,
        value: bytes,
        overwrite: bool = False,
        namespace: Any = None,
        timeout: Any = None,
    ) -> int:
        is_new = not self.internal_kv_exists(key, namespace)
        if is_new or overwrite:
            self._session.kv[_bytes(namespace), _key(key)] = _bytes(value)
            if key == _bytes(ray_constants.AUTOSCALER_RESOURCE_REQUEST_CHANNEL):  # v1's way
                self.set_requested(Counter(map(_wish, json.loads(value))).items())
        return int(is_new)

    def internal_kv_del(
        self, key: bytes, del_by_prefix: bool, namespace: Any = None, timeout: Any = None
    ) -> int:
        keys = self.internal_kv_keys(key, namespace) if del_by_prefix else [_key(key)]
        kv = self._session.kv
        return sum(kv.pop((_bytes(namespace), each), None) is not None for each in keys)

    def request_cluster_resource_constraint(
        self,
        bundles: Sequence[Mapping[str, float]],
        label_selectors: Sequence[Mapping[str, str]],
        count_array: Sequence[int],
        timeout_s: Any = None,
    ) -> None:
        self._round_trip()
        self.set_requested(zip(map(Request.of, bundles, label_selectors), count_array, strict=True))

    def set_requested(self, wishes: Iterable[tuple[Request, int]]) -> None:
        before, self._world.requested = self._world.requested, list(wishes)
        if self._session.libraries_used:
            self._world.requesters = self._session.requesters.of_request()
        if before != self._world.requested:  # the libraries repeat theirs
            self._world.changed()

    def get_cluster_resource_state(self, timeout_s: Any = None) -> bytes:
        self._round_trip()
        state = self._session.lagging.report(self._session.left_out_of_report().dead_nodes).state
        reply = autoscaler_pb2.GetClusterResourceStateReply(cluster_resource_state=state)
        return bytes(reply.SerializeToString())

    def get_all_resource_usage(self, timeout: Any = None) -> Any:
        self._round_trip()
        if self._world.kernel.on_strand():
            return usage.in_full(self._world)
        return usage.for_autoscaler(self._session.lagging.report())

    def get_cluster_status(self, timeout_s: Any = None) -> bytes:
        self._round_trip()
        reply = autoscaler_pb2.GetClusterStatusReply(
            cluster_resource_state=self._session.lagging.report().state,
            autoscaling_state=self._session.autoscaling_state,
        )
        self._session.left_out.add_to(reply.autoscaling_state)
        return bytes(reply.SerializeToString())

    def report_cluster_config(self, serialized: bytes) -> None:
        self._session.kv[b"__autoscaler", b"__autoscaler_cluster_config"] = serialized

    def report_autoscaling_state(self, serialized: bytes, timeout_s: Any = None) -> None:
        session, state = self._session, autoscaler_pb2.AutoscalingState.FromString(serialized)
        last = session.autoscaling_state or autoscaler_pb2.AutoscalingState()
        last_count = len(last.infeasible_resource_requests) + session.left_out.infeasible_count
        if state.autoscaler_state_version >= last.autoscaler_state_version:
            session.autoscaling_state, session.left_out = state, session.left_out_of_report()
        infeasible = session.autoscaling_state.infeasible_resource_requests
        if self._world.settings.enable_infeasible_task_early_exit:
            _cancel_infeasible(self._world, infeasible)
        elif len(infeasible) + session.left_out.infeasible_count > last_count:
            self._session.runtime.notices.publish(
                "infeasible_resource_requests",
                "There are tasks with infeasible resource requests that cannot be scheduled. Add "
                "nodes that suit them, or set RAY_enable_infeasible_task_early_exit=true.",
            )

    def publish_error(
        self, key_id: bytes, error_type: str, message: str, job_id: Any = None, timeout: Any = None
    ) -> None:
        for_one_job = job_id is not None and not job_id.is_nil()
        notices = self._session.runtime.notices
        notices.publish(error_type, message, job_id.hex() if for_one_job else None)

    def publish_logs(self, log_json: Mapping[str, Any], timeout: Any = None) -> None:
        for listener in self._session.log_listeners:
            listener({**log_json, "pid": str(log_json.get("pid") or "")})

    def drain_node(
        self,
        node_id: str | bytes,
        reason: int,
        reason_message: str | bytes,
        deadline_timestamp_ms: int,
        timeout: Any = None,
    ) -> tuple[bool, str]:
        self._round_trip()
        if deadline_timestamp_ms < 0:
            raise RaySystemError(f"Draining deadline must be non-negative: {deadline_timestamp_ms}")
        node = self._world.nodes.get(_bytes(node_id).decode())
        is_idle = reason == autoscaler_pb2.DRAIN_NODE_REASON_IDLE_TERMINATION
        why = Exit.AUTOSCALER_DRAIN_IDLE if is_idle else Exit.AUTOSCALER_DRAIN_PREEMPTED
        departure = Departure(why, _bytes(reason_message).decode(), deadline_timestamp_ms)
        if node is None or self._world.drain(node, departure):  # a dead node counts as drained
            return True, ""
        return False, "The node to be idle terminated is no longer idle."

    def resize_raylet_resource_instances(
        self, node_id: str | bytes, resources: Mapping[str, float], timeout_s: Any = None
    ) -> dict[str, float]:
        self._round_trip()
        if (node := self._world.nodes.get(hex_id := _bytes(node_id).decode())) is None:
            raise ValueError(f"Raylet {hex_id} is not alive.")
        for name in resources.keys() & self._world.settings.device_resources:
            raise ValueError(f"Cannot resize unit instance resource '{name}'.")
        self._world.resize(node, resources)
        return node.size()

    def drain_nodes(self, node_ids: Iterable[bytes], timeout: Any = None) -> list[bytes]:
        """Stop the nodes at once, as the GCS does despite the name."""
        self._round_trip()
        asked = sorted(node_ids)  # v1 passes a set
        for node_id in asked:
            if node := self._world.nodes.get(node_id.hex()):
                self._world.remove(node, TERMINATED)
        return asked

    def get_all_node_info(
        self, timeout: Any = None, *, node_selectors: Any = None, state_filter: int | None = None
    ) -> dict[Any, Any]:
        self._round_trip()
        rows = map(reports.node_info, (*self._world.nodes.values(), *self._world.dead_nodes))
        return {
            ray.NodeID(row.node_id): row
            for row in rows
            if state_filter in (None, row.state)
            and (not node_selectors or any(_selects(each, row) for each in node_selectors))
        }

    async def async_get_all_node_info(
        self,
        *,
        timeout: Any = None,
        node_selectors: Any = None,
        state_filter: int | None = None,
        limit: int | None = None,
    ) -> tuple[dict[Any, Any], int]:
        """Return the first `limit` nodes that match, and how many nodes do not match."""
        rows = self.get_all_node_info(node_selectors=node_selectors, state_filter=state_filter)
        unmatched = len(self._world.nodes) + len(self._world.dead_nodes) - len(rows)
        return dict(list(rows.items())[:limit]), unmatched

    def get_all_job_info(self, *, job_or_submission_id: str | None = None, **_: object) -> Any:
        self._round_trip()
        jobs = (
            job
            for job in self._session.runtime.jobs
            if job_or_submission_id in (None, job.id, job.config.metadata.get("job_submission_id"))
        )
        rows = {ray.JobID.from_hex(job.id): reports.job_row(job) for job in jobs}
        if self._world.is_attended and not self._world.kernel.on_strand():
            rows[ray.JobID.nil()] = gcs_pb2.JobTableData()  # only the autoscaler sees this driver
        return rows

    def check_alive(self, node_ids: Iterable[Any], timeout: Any = None) -> list[bool]:
        self._round_trip()
        return [node_id.hex() in self._world.nodes for node_id in node_ids]


def _wish(entry: Mapping[str, Any]) -> Request:
    """One bundle of `request_resources`. Before Ray 2.54 it is stored beside its label selector."""
    if isinstance(entry.get("resources"), Mapping):
        return Request.of(entry["resources"], entry["label_selector"])
    return Request.of(entry)


def _selects(selector: Any, row: Any) -> bool:
    columns = {"node_ip_address": "node_manager_address"}
    return all(
        getattr(row, columns.get(field.name, field.name)) == value
        for field, value in selector.ListFields()
    )


def _cancel_infeasible(world: World, reported: Sequence[Any]) -> None:
    """Fail the waiting work whose shape the autoscaler has reported as infeasible."""
    named = {
        (to_amounts(entry.resources_bundle), repr(list(entry.label_selectors)))
        for entry in reported
    }

    def is_infeasible(request: Request) -> bool:
        message = reports.resource_request(request.need, request.selectors)
        # v2 also names work that only waits behind max_workers: spare what a live node could hold.
        return (
            request.group is None
            and (request.need, repr(list(message.label_selectors))) in named
            and not world.scheduler.could_hold(request)
        )

    hopeless = [
        request for request, _ in world.scheduler.waiting() if named and is_infeasible(request)
    ]
    if not hopeless:
        return
    shapes = ", ".join(dict.fromkeys(_shape_text(request) for request in hopeless))
    loss = Loss(
        LossKind.UNSCHEDULABLE,
        f"Tasks or actors with resource shapes [{shapes}] failed to schedule because there are "
        "not enough resources for the tasks or actors on the whole cluster.",
    )
    failed = world.scheduler.fail_waiting(lambda request: loss if request in hopeless else None)
    world.record(events.WORK_CANCELLED, detail=f"{len(failed)} infeasible: {shapes}")


def _shape_text(request: Request) -> str:
    parts = (f"{name}: {amount:g}" for name, amount in to_floats(request.need).items())
    return "{" + ", ".join(parts) + "}"

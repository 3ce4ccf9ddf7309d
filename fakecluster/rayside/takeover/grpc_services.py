"""The gRPC methods that the simulated GCS and raylets answer. A reply of None is an empty one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ray
from ray.core.generated import autoscaler_pb2, gcs_service_pb2

from fakecluster.rayside.core import memory_reports
from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.stand_ins import refusal
from fakecluster.rayside.takeover import raylets
from fakecluster.sim.world.leases import Request
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import to_amounts
from fakecluster.spec.labels import Constraint

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


class Callee:
    """What answers a gRPC call: the raylet of `node`, or the GCS on the head."""

    def __init__(self, host: Host, node: Node) -> None:
        self._host = host
        self._node = node
        self._gcs = GcsClient(host.running_session())

    def resource_state(self, _: Any) -> Any:
        reply = self._gcs.get_cluster_resource_state()
        return autoscaler_pb2.GetClusterResourceStateReply.FromString(reply)

    def status(self, _: Any) -> Any:
        return autoscaler_pb2.GetClusterStatusReply.FromString(self._gcs.get_cluster_status())

    def report_state(self, request: Any) -> None:
        self._gcs.report_autoscaling_state(request.autoscaling_state.SerializeToString())

    def report_config(self, request: Any) -> None:
        self._gcs.report_cluster_config(request.cluster_config.SerializeToString())

    def request_resources(self, request: Any) -> None:
        entries = request.cluster_resource_constraint.resource_requests
        self._gcs.set_requested((_wish(entry.request), entry.count) for entry in entries)

    def drain(self, request: Any) -> Any:
        accepted, objection = self._gcs.drain_node(
            request.node_id.hex(),
            request.reason,
            request.reason_message,
            request.deadline_timestamp_ms,
        )
        return autoscaler_pb2.DrainNodeReply(
            is_accepted=accepted, rejection_reason_message=objection
        )

    def stop_nodes(self, request: Any) -> Any:
        stopped = self._gcs.drain_nodes([each.node_id for each in request.drain_node_data])
        return gcs_service_pb2.DrainNodeReply(drain_node_status=[{"node_id": n} for n in stopped])

    def nodes(self, request: Any) -> Any:
        state = request.state_filter if request.HasField("state_filter") else None
        info = self._gcs.get_all_node_info(
            node_selectors=request.node_selectors, state_filter=state
        )
        rows = list(info.values())
        return gcs_service_pb2.GetAllNodeInfoReply(
            node_info_list=rows[: request.limit or None], total=len(rows)
        )

    def check_alive(self, request: Any) -> Any:
        alive = self._gcs.check_alive(map(ray.NodeID, request.node_ids))
        return gcs_service_pb2.CheckAliveReply(raylet_alive=alive, ray_version=ray.__version__)

    def cluster_id(self, _: Any) -> Any:
        return gcs_service_pb2.GetClusterIdReply(cluster_id=self._gcs.cluster_id.binary())

    def resource_usage(self, _: Any) -> Any:
        return self._gcs.get_all_resource_usage()

    def draining_nodes(self, _: Any) -> Any:
        reply = gcs_service_pb2.GetDrainingNodesReply()
        for node_id, deadline_ms in self._gcs.get_draining_nodes().items():
            reply.draining_nodes.add(
                node_id=bytes.fromhex(node_id), draining_deadline_timestamp_ms=deadline_ms
            )
        return reply

    def memory_in_use(self, request: Any) -> Any:
        if request.include_memory_info:
            raise refusal("Asking a raylet for its own table of all references")
        return memory_reports.cluster_reply(self._host.running_session())

    def node_stats(self, _: Any) -> Any:
        return memory_reports.node_reply(self._host.running_session(), self._node)

    def shut_down_raylet(self, request: Any) -> None:
        raylets.end(self._host, self._node, request.graceful)


def _wish(message: Any) -> Request:
    amounts = to_amounts(message.resources_bundle)
    selectors = tuple(tuple(map(_constraint, s.label_constraints)) for s in message.label_selectors)
    return Request(amounts, amounts, selectors or ((),))


def _constraint(message: Any) -> Constraint:
    operator = message.DESCRIPTOR.fields_by_name["operator"].enum_type.values_by_number
    is_negated = operator[message.operator].name == "LABEL_OPERATOR_NOT_IN"
    return Constraint(message.label_key, tuple(message.label_values), is_negated)


METHODS: dict[str, Callable[[Callee, Any], Any]] = {
    "AutoscalerStateService/GetClusterResourceState": Callee.resource_state,
    "AutoscalerStateService/GetClusterStatus": Callee.status,
    "AutoscalerStateService/ReportAutoscalingState": Callee.report_state,
    "AutoscalerStateService/ReportClusterConfig": Callee.report_config,
    "AutoscalerStateService/RequestClusterResourceConstraint": Callee.request_resources,
    "AutoscalerStateService/DrainNode": Callee.drain,
    "NodeInfoGcsService/DrainNode": Callee.stop_nodes,
    "NodeInfoGcsService/GetAllNodeInfo": Callee.nodes,
    "NodeInfoGcsService/CheckAlive": Callee.check_alive,
    "NodeInfoGcsService/GetClusterId": Callee.cluster_id,
    "NodeResourceInfoGcsService/GetAllResourceUsage": Callee.resource_usage,
    "NodeResourceInfoGcsService/GetDrainingNodes": Callee.draining_nodes,
    "NodeManagerService/FormatGlobalMemoryInfo": Callee.memory_in_use,
    "NodeManagerService/GetNodeStats": Callee.node_stats,
    "NodeManagerService/ShutdownRaylet": Callee.shut_down_raylet,
}

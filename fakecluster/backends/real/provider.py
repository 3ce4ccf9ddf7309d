"""The node provider. It runs inside Ray's autoscaler process and asks the cloud in ours.

The cloud is kept out of that process so that it outlives a restart of the autoscaler.
"""

from __future__ import annotations

import contextlib
import json
import logging
import traceback
from typing import Any

from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider

from fakecluster import loopback


class LocalProvider(NodeProvider):  # type: ignore[misc]
    """An instance's id is also its Ray node id and, as all share one address, its "IP"."""

    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._cloud = provider_config["cloud_address"]
        self._tags: dict[str, dict[str, str]] = {}  # Ray also asks about instances that have gone
        self._running: set[str] = set()
        forwarder = _ErrorForwarder(self._cloud)
        logging.getLogger("ray").addHandler(forwarder)
        logging.getLogger("__main__").addHandler(forwarder)  # the monitor runs as a script
        logging.getLogger("_ray_event_logger").addHandler(_RemarkForwarder(self._cloud))

    def non_terminated_nodes(self, tag_filters: dict[str, str]) -> list[str]:
        listed: dict[str, dict[str, str]] = _ask(self._cloud, "list")
        self._tags.update(listed)
        self._running = set(listed)
        return [key for key, tags in listed.items() if tag_filters.items() <= tags.items()]

    def is_running(self, node_id: str) -> bool:
        return node_id in self._running

    def is_terminated(self, node_id: str) -> bool:
        return node_id not in self._running

    def node_tags(self, node_id: str) -> dict[str, str]:
        return self._tags[node_id]

    def internal_ip(self, node_id: str) -> str:
        return node_id

    def external_ip(self, node_id: str) -> str:
        return node_id

    def create_node_with_resources_and_labels(
        self,
        node_config: dict[str, Any],
        tags: dict[str, str],
        count: int,
        resources: dict[str, float],
        labels: dict[str, str],
    ) -> None:
        # v1 merges what live nodes report into `resources`, so the cloud goes by the pool.
        if refusal := _ask(self._cloud, "launch", tags=tags, count=count):
            raise NodeLaunchException(refusal["category"], refusal["description"], None)

    def terminate_node(self, node_id: str) -> None:
        self.terminate_nodes([node_id])

    def terminate_nodes(self, node_ids: list[str]) -> None:
        if refusal := _ask(self._cloud, "terminate", ids=node_ids):
            raise InjectedFailure(refusal)


class InjectedFailure(RuntimeError):
    """The cloud failed because a test told it to."""


class _Forwarder(logging.Handler):
    def __init__(self, cloud: str) -> None:
        super().__init__()
        self._cloud = cloud

    def _tell(self, verb: str, **arguments: str) -> None:
        with contextlib.suppress(OSError):  # the cluster is stopping
            _ask(self._cloud, verb, **arguments)


class _RemarkForwarder(_Forwarder):
    """Passes on what the autoscaler tells the user."""

    def emit(self, record: logging.LogRecord) -> None:
        event = json.loads(record.getMessage())
        if event["severity"] != "DEBUG":
            self._tell("remark", text=event["message"])


class _ErrorForwarder(_Forwarder):
    """Passes on the exceptions that Ray's loops log and then survive."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error is None or isinstance(error, InjectedFailure) or record.levelno < logging.ERROR:
            return
        trace = "".join(traceback.format_exception(error))
        self._tell("error", summary=f"{type(error).__name__}: {error}", trace=trace)


def _ask(cloud: str, verb: str, **arguments: object) -> Any:
    return json.loads(loopback.fetch(cloud, f"/{verb}", json.dumps(arguments).encode()).body)

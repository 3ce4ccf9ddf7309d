"""Ray's two monitors, and what each could do next if the cluster were left alone.

A tick that changed neither the cluster nor the autoscaler's own records would repeat itself until
the cluster changes or one of Ray's timers runs out. `fingerprint` covers those records, and
`deadlines` reads the timers from Ray's own state, in seconds on the autoscaler's clock. A spare
deadline costs one tick; a missing one would change a decision. So they are asked only of the
releases that `known_code` knows.
"""

from __future__ import annotations

import abc
import copy
import importlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prometheus_client import Counter

from fakecluster.rayside import versions
from fakecluster.rayside.autoscaler.platform import Platform, V2Reader
from fakecluster.rayside.autoscaler.short_cuts.detours import Detours
from fakecluster.sim.patching.undo import require

IdleNodes = Sequence[tuple[str, float]]  # pool, and since when
_MODULES = {"v1": "ray.autoscaler._private.monitor", "v2": "ray.autoscaler.v2.monitor"}


def import_monitor(version: str) -> Any:
    return importlib.import_module(_MODULES[version])


def _overwrite(owner: Any, name: str, value: object) -> None:
    require(owner, name)
    setattr(owner, name, value)


def _module_of(owner: Any) -> Any:
    """The module of an object's class. Constants are read there, since tests patch its copies."""
    return sys.modules[type(owner).__module__]


class Monitor(abc.ABC):
    """Ray's own Monitor or AutoscalerMonitor, as `ray`, with its Prometheus metrics."""

    def __init__(self, ray: Any, metrics: Any) -> None:
        self.ray, self.registry, self._autoscaler = ray, metrics.registry, ray.autoscaler
        # What a quiet tick may add to. It takes no time, so it adds to no histogram's sum.
        self.counters: list[Any] = []
        for metric in vars(metrics).values():
            self.counters += getattr(metric, "_buckets", ())
            if isinstance(metric, Counter) and hasattr(metric, "_value"):
                self.counters.append(metric._value)

    @abc.abstractmethod
    def fingerprint(self) -> object: ...

    def ignores_load(self) -> bool:
        """Whether, with no work waiting, what runs on the nodes matters only to idle timeouts."""
        return False

    @abc.abstractmethod
    def deadlines(self, tick_s: float, idle: IdleNodes, listed: set[str]) -> Iterator[float]:
        """`tick_s` is the last tick; `listed` are the node ids that the GCS still has."""


class V1(Monitor):
    """Without a platform it is the read-only monitor that Ray runs on a fixed cluster."""

    def __init__(
        self, address: str, platform: Platform | None, now: Callable[[], float], may_exit: bool
    ) -> None:
        config = platform.read_config if platform else None
        ray = import_monitor("v1").Monitor(
            address, config, log_dir="unused", retry_on_failure=not may_exit
        )
        ray._initialize_autoscaler()
        super().__init__(ray, ray.prom_metrics)
        # Default arguments, bound at import. We call once in each interval already.
        _overwrite(self._autoscaler, "update_interval_s", 0)
        _overwrite(require(self._autoscaler, "node_provider_availability_tracker"), "timer", now)

    def fingerprint(self) -> object:
        load = self._autoscaler.load_metrics
        learned = self._autoscaler.resource_demand_scheduler.node_resource_updated
        nodes = list(load.node_id_by_ip), list(load.last_heartbeat_time_by_ip)
        return nodes, set(learned), list(self._autoscaler.updaters.values())

    def deadlines(self, tick_s: float, idle: IdleNodes, listed: set[str]) -> Iterator[float]:
        load = self._autoscaler.load_metrics
        timeout_s = self._autoscaler.config["idle_timeout_minutes"] * 60
        for _, since_s in idle:
            yield since_s + timeout_s
            # Idleness is reported as at least 1 ms; the next tick corrects it.
            yield since_s + 0.001
        for ip, heard_s in load.last_heartbeat_time_by_ip.items():
            if heard_s < tick_s or ip not in load.node_id_by_ip:
                yield heard_s + _module_of(self._autoscaler).AUTOSCALER_HEARTBEAT_TIMEOUT_S
                yield load.ray_nodes_last_used_time_by_ip.get(ip, -math.inf) + timeout_s
        for expiry_s, _ in self._autoscaler.node_provider_availability_tracker.store.values():
            yield expiry_s

    def renew_stamps(self, tick_s: float, skipped_s: float) -> None:
        """Renew the stamps as the skipped ticks would have. Stale ones would hasten a removal."""
        load = self._autoscaler.load_metrics
        for ip, heard_s in load.last_heartbeat_time_by_ip.items():
            if heard_s == tick_s and ip in load.node_id_by_ip:
                load.last_heartbeat_time_by_ip[ip] = skipped_s
                if load.ray_nodes_last_used_time_by_ip[ip] == tick_s:
                    load.ray_nodes_last_used_time_by_ip[ip] = skipped_s


def _read_only_reader(address: str) -> Any:
    reader = import_monitor("v2").ReadOnlyProviderConfigReader(address)
    reader._configs = copy.deepcopy(reader._configs)  # it would fill a constant with our nodes
    return reader


class V2(Monitor):
    def __init__(self, address: str, platform: Platform | None, detours: Detours) -> None:
        self._detours = detours
        reader = V2Reader(platform.config_text) if platform else _read_only_reader(address)
        ray = import_monitor("v2").AutoscalerMonitor(address, reader, log_dir="unused")
        super().__init__(ray, ray.metric_reporter._prom_metrics)
        self._unsettled: tuple[object, list[tuple[bool, str, float]]] = (None, [])

    @property
    def _storage(self) -> Any:
        return self._autoscaler._instance_manager._instance_storage

    def fingerprint(self) -> object:
        return (
            self._storage._storage.get_version(),
            self._autoscaler._ray_stop_errors_queue.qsize(),
            versions.unneeded_pending_nodes(self._autoscaler._scheduler),
            self._kuberay_deadlines(),
        )

    def ignores_load(self) -> bool:
        """So it is once no instance is on its way. v2's metrics and report count no usage."""
        provider = self._autoscaler._cloud_instance_provider
        watches_drivers = getattr(provider, "_idle_termination_timeout_seconds", None) is not None
        if watches_drivers or getattr(provider, "get_ippr_statuses", dict)():
            return False
        return all(ended for ended, _, _ in self._instances_not_running())

    def _kuberay_deadlines(self) -> list[float]:
        """When each resize times out, and when the cluster has been without a driver too long."""
        provider = self._autoscaler._cloud_instance_provider
        resizes: Any = getattr(provider, "get_ippr_statuses", dict)().values()
        due_s = [
            each.resizing_at + each.spec.resize_timeout for each in resizes if each.resizing_at
        ]
        if (since_s := getattr(provider, "_no_driver_observed_since", None)) is not None:
            due_s.append(since_s + provider._idle_termination_timeout_seconds)
        return due_s

    def deadlines(self, tick_s: float, idle: IdleNodes, listed: set[str]) -> Iterator[float]:
        config = self._autoscaler._config_reader.get_cached_autoscaling_config()
        pools = config.get_node_type_configs() if idle else {}
        for pool, since_s in idle:
            own_s = pools[pool].idle_timeout_s if pool in pools else None
            timeout_s = config.get_idle_timeout_s() if own_s is None else own_s
            if timeout_s is not None:
                yield since_s + timeout_s
        limits = vars(config.get_instance_reconcile_config())
        timeouts = {seconds for name, seconds in limits.items() if name.endswith("_timeout_s")}
        retention_s = limits.get("terminated_instance_gc_retention_s", math.inf)
        for ended, node_id, since_s in self._instances_not_running():
            if not ended:
                yield from (since_s + timeout_s for timeout_s in timeouts)
            elif node_id not in listed:
                yield since_s + retention_s
        if (timeout_s := versions.pending_idle_timeout_s(config)) is not None:
            for times in versions.unneeded_pending_nodes(self._autoscaler._scheduler).values():
                yield from (since_s + timeout_s for since_s in times)
        yield from self._kuberay_deadlines()
        # After an allocation timeout, a pool's score rises with every tick.
        scores = getattr(self._autoscaler, "_cloud_resource_monitor", None)  # from Ray 2.53
        for since_s in scores._last_unavailable_timestamp.values() if scores else ():
            if tick_s <= since_s + versions.availability_recovery_s(_module_of(scores)):
                yield tick_s

    def _instances_not_running(self) -> list[tuple[bool, str, float]]:
        """For each: whether it has ended, its node id, and when it last changed."""
        if self._unsettled[0] != self._storage._storage.get_version():
            if table := self._detours.table:  # its terminated instances have no timer running
                decoded, version = table.read()
                instances = [*decoded, *table.set_aside]
            else:
                by_id, version = self._storage.get_instances()
                instances = by_id.values()
            rows = [
                (
                    instance.status in (instance.TERMINATED, instance.ALLOCATION_FAILED),
                    instance.node_id,
                    max(entry.timestamp_ns for entry in instance.status_history) // 10**6 / 1000,
                )
                for instance in instances
                if instance.status != instance.RAY_RUNNING
            ]
            self._unsettled = version, rows
        return self._unsettled[1]

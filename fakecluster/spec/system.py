"""Ray's system settings (ray_config_def.h): those that we obey, and what to say of the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# These tune what the simulation does not have (sockets, logs, metrics, Redis, threads), or how
# often one process tells another. No outcome depends on them.
_HARMLESS = re.compile(
    r"grpc|redis|metric|telemetry|event|export|(^|_)logs?(_|$)|logging|debug|dump|timeline|tls"
    r"|_rpc_|connect|publish|subscriber|syncer|batch|thread|preload|niceness|plasma"
    r"|gc_|period|interval|register_timeout|start_wait|creation_sites|^object_manager_"
    r"|^object_timeout_|^fetch_warn_|^gcs_storage|^external_storage_|^auth_mode$|cluster_auth"
    r"|^max_io_workers$|spilling_(file_)?size|_fused_|_spill_logs$",
    re.IGNORECASE,
)
_NEVER_HARMLESS = re.compile("^testing_")  # they inject faults
# Only a raylet reads these, so a variable sets them for its own node alone.
OF_A_NODE = frozenset(
    {
        "gcs_rpc_server_reconnect_timeout_s",
        "max_kill_memory_buffer_bytes",
        "memory_monitor_refresh_ms",
        "memory_usage_threshold",
        "min_memory_free_bytes",
        "worker_killing_policy_by_group",
    }
)
_LONGEST_OOM_DELAY_S = 60

# All but the first two are for Ray's own tests.
_SPILL_STORAGES = ("filesystem", "smart_open", "mock_distributed_fs", "unstable_fs", "slow_fs")


@dataclass(frozen=True)
class SystemSettings:
    """With Ray's names and defaults."""

    actor_excess_queueing_warn_threshold: int = 5000
    actor_graceful_shutdown_timeout_ms: int = 30_000
    automatic_object_spilling_enabled: bool = True
    core_worker_internal_heartbeat_ms: int = 1000
    custom_unit_instance_resources: str = "neuron_cores,TPU,NPU,HPU,RBLN"
    enable_autoscaler_v2: bool = False
    enable_infeasible_task_early_exit: bool = False
    enable_output_error_log_if_still_retry: bool = True
    enable_worker_prestart: bool = False
    free_objects_period_milliseconds: int = 1000
    gcs_rpc_server_reconnect_timeout_s: int = 60
    grpc_client_keepalive_time_ms: int = 300_000
    health_check_failure_threshold: int = 5
    health_check_initial_delay_ms: int = 5000
    health_check_period_ms: int = 3000
    health_check_timeout_ms: int = 10_000
    idle_worker_killing_time_threshold_ms: int = 1000
    kill_idle_workers_interval_ms: int = 200
    kill_worker_timeout_milliseconds: int = 5000
    lineage_pinning_enabled: bool = True
    locality_aware_leasing_enabled: bool = True
    max_direct_call_object_size: int = 100 * 1024
    max_kill_memory_buffer_bytes: int = 3 * 2**30
    max_num_generator_returns: int = 100_000_000
    max_pending_lease_requests_per_scheduling_category: int = -1
    max_placement_group_load_report_size: int = 1000
    max_resource_shapes_per_load_report: int = 100
    max_task_args_memory_fraction: float = 0.7
    maximum_gcs_dead_node_cached_count: int = 1000
    maximum_gcs_destroyed_actor_cached_count: int = 100_000
    memory_monitor_refresh_ms: int = 250
    memory_usage_threshold: float = 0.95
    min_memory_free_bytes: int = -1
    num_workers_soft_limit: int = -1
    object_spilling_config: str = ""
    object_spilling_directory: str = ""
    object_spilling_threshold: float = 0.8
    object_store_full_delay_ms: int = 10
    oom_grace_period_s: int = 2
    predefined_unit_instance_resources: str = "GPU"
    prestart_worker_first_driver: bool = True
    report_actor_placement_resources: bool = True
    scheduler_avoid_gpu_nodes: bool = True
    scheduler_report_pinned_bytes_only: bool = True
    scheduler_spread_threshold: float = 0.5
    scheduler_top_k_absolute: int = 1
    scheduler_top_k_fraction: float = 0.2
    system_concurrency_group_name: str = "_ray_system"
    task_events_max_num_task_in_gcs: int = 100_000
    task_events_report_interval_ms: int = 1000
    task_oom_retries: int = -1
    task_oom_retry_delay_base_ms: int = 1000
    task_retry_delay_ms: int = 0
    task_rpc_inlined_bytes_limit: int = 10 * 1024 * 1024
    timeout_ms_task_wait_for_death_info: int = 1000
    worker_cap_enabled: bool = True
    worker_cap_initial_backoff_delay_ms: int = 1000
    worker_cap_max_backoff_delay_ms: int = 10_000
    worker_killing_policy_by_group: bool = False

    def __post_init__(self) -> None:
        if not 0 <= (share := self.memory_usage_threshold) <= 1:
            raise ValueError(
                f"Ray's setting memory_usage_threshold must be from 0 to 1, not {share:g}."
            )
        _spill_storage(self.object_spilling_config)

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> SystemSettings:
        """From `_system_config`, or from the text of variables. Other names are passed over."""
        return cls(
            **{
                name: parsed(name, config[name], type(_DEFAULTS[name]))
                for name in config.keys() & _DEFAULTS
            }
        )

    def oom_retry_delay_s(self, attempt: int) -> float:
        """How long work waits after this attempt, counted from 0, was killed for memory."""
        doubled_ms = self.task_oom_retry_delay_base_ms << min(attempt, 32)
        return min(doubled_ms / 1000, _LONGEST_OOM_DELAY_S)

    def has_oom_retry(self, used: int) -> bool:
        return not 0 <= self.task_oom_retries <= used

    @property
    def device_resources(self) -> frozenset[str]:
        """Those that are counted device by device: a fraction must fit one."""
        listed = f"{self.predefined_unit_instance_resources},{self.custom_unit_instance_resources}"
        return frozenset(filter(None, listed.split(",")))

    @property
    def spills_to_own_disk(self) -> bool:
        """If not, a node spills to storage outside the cluster, such as S3."""
        storage = _spill_storage(self.object_spilling_config)
        return bool(self.object_spilling_directory) or storage == "filesystem"


def _spill_storage(config: str) -> str:
    try:
        storage = json.loads(config)["type"] if config else "filesystem"
    except (ValueError, KeyError, TypeError):
        storage = None
    if storage not in _SPILL_STORAGES:
        raise ValueError(
            "Ray's setting object_spilling_config must be JSON whose type is filesystem or "
            f"smart_open, not {config!r}."
        )
    return str(storage)


_DEFAULTS = dataclasses.asdict(SystemSettings())


def parsed(name: str, value: Any, kind: type) -> Any:
    if kind is bool:
        return str(value).lower() in ("true", "1")
    try:
        return kind(value)
    except (TypeError, ValueError, OverflowError):
        wanted = "a whole number" if kind is int else "a number"
        raise ValueError(f"Ray's setting {name} must be {wanted}, not {value!r}.") from None


def in_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Ray's C++ also reads a setting from `RAY_<name>`. Names in capitals are its Python's."""
    return {
        name.removeprefix("RAY_"): variables[name]
        for name in variables
        if name.startswith("RAY_") and name[4:].islower()
    }


def of_a_node(variables: Mapping[str, str]) -> dict[str, str]:
    """The settings that a node's variables give to its own raylet, if they can be read."""
    own = {}
    for name in OF_A_NODE:
        if (text := variables.get(f"RAY_{name}")) is not None:
            with contextlib.suppress(ValueError):  # whoever read the variable has reported it
                SystemSettings.read({name: text})
                own[name] = text
    return own


def obeyed(config: Mapping[str, Any]) -> list[str]:
    return [name for name in config if name in _DEFAULTS]


def not_obeyed(config: Mapping[str, Any]) -> list[str]:
    """The names that are not simulated and might change a result. An unknown one might."""
    return [
        name
        for name in config
        if name not in _DEFAULTS and (_NEVER_HARMLESS.search(name) or not _HARMLESS.search(name))
    ]

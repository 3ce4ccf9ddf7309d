"""The Ray releases that we support, and all that differs between them."""

from __future__ import annotations

import re
import warnings
from typing import Any

import ray

from fakecluster.errors import FakeClusterError
from fakecluster.sim.patching.undo import require

OLDEST = (2, 55)
NEWEST = (2, 61)
# By `known_code.digest`: the autoscalers whose timers `autoscaler/monitors.py` knows.
AUTOSCALER_DIGESTS = {
    "daecb3dee017b4f7",  # 2.55.0 and 2.55.1
    "e29a63bdab76d5a4",  # 2.56.0 and 2.56.1
    "da38303e6bb2943b",  # 2.57.0 to 2.58.2
    "f9a105abd415ac55",  # 2.59.0
    "000e7e4446df4089",  # 2.60.0 and 2.60.1
    "78f8c0c6898f6639",  # 2.61.0
}


def release(version: str | None = None) -> tuple[int, int]:
    """Major and minor number of a version, by default the installed Ray's."""
    major, minor = re.findall(r"\d+", version or ray.__version__)[:2]
    return int(major), int(minor)


def check_supported() -> None:
    """Refuse an older Ray, and warn about a newer one."""
    supported = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
    if release() < OLDEST:
        raise FakeClusterError(
            f"fakecluster supports Ray {supported}, but Ray {ray.__version__} is installed.\n"
            "  Run: pip install 'ray>={}.{}'".format(*OLDEST)
        )
    if release() > NEWEST:
        warnings.warn(
            f"fakecluster is tested on Ray {supported}; Ray {ray.__version__} may differ.",
            stacklevel=2,
        )


def unneeded_pending_nodes(scheduler: Any) -> dict[str, list[float]]:
    """Since when v2 has found pending nodes unneeded, by pool. Ray 2.60 began to track it."""
    since = getattr(scheduler, "_pending_unneeded_since_s", {})
    return {pool: list(times) for pool, times in since.items()}


def pending_idle_timeout_s(config: Any) -> float | None:
    """How long v2 keeps an unneeded pending node. Before Ray 2.60, for good."""
    read = getattr(config, "get_pending_idle_timeout_s", None)
    return read() if read else None


def availability_recovery_s(constants: Any) -> float:
    """How long a pool's score keeps rising after an allocation timeout. Once, it never did."""
    return float(getattr(constants, "RAY_AUTOSCALER_AVAILABILITY_RECOVERY_S", 0))


def deletes_ended_instances(reconciler: Any) -> bool:
    """Whether v2 forgets an instance a day after its end. Once, it never did."""
    return hasattr(reconciler, "_gc_terminated_instances")


def thread_counts() -> list[str]:
    """The variables that Ray sets to a task's CPUs. Older releases set only OpenMP's."""
    read = getattr(ray._private.ray_constants, "get_num_threads_env_vars", None)
    return read() if read else ["OMP_NUM_THREADS"]


def auth_hooks() -> list[tuple[Any, str]]:
    """What would create or demand an authentication token, in the releases that have it."""
    from ray import cluster_utils

    hooks = [(ray._private.worker, "ensure_token_if_auth_enabled")]
    if release() >= (2, 61):
        hooks.append((cluster_utils, "ensure_token_if_auth_enabled"))
        hooks.append((require(cluster_utils, "_TestClusterAuthMode"), "apply"))
    return hooks


def set_pending_groups(state: Any, rows: list[Any]) -> None:
    """v1 finds pending groups in ClusterResourceState from Ray 2.61, in a second call before."""
    if hasattr(state, "placement_group_load"):
        state.ClearField("placement_group_load")
        state.placement_group_load.placement_group_data.extend(rows)


def data_spill_reporter() -> str:
    """The module of Ray Data that asks the raylets how much has spilled."""
    return "ray.data.dataset" if release() >= (2, 57) else "ray.data._internal.plan"

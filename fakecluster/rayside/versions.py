"""The Ray releases that we support, and all that differs between them."""

from __future__ import annotations

import re
import warnings
from typing import Any

import ray

from fakecluster.errors import FakeClusterError

OLDEST = (2, 55)
NEWEST = (2, 61)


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


def auth_hooks() -> list[tuple[Any, str]]:
    """What would create or demand an authentication token, in the releases that have it."""
    from ray import cluster_utils

    candidates = [
        (ray._private.worker, "ensure_token_if_auth_enabled"),
        (cluster_utils, "ensure_token_if_auth_enabled"),
        (getattr(cluster_utils, "_TestClusterAuthMode", None), "apply"),
    ]
    return [(owner, name) for owner, name in candidates if hasattr(owner, name)]


def set_pending_groups(state: Any, rows: list[Any]) -> None:
    """v1 finds pending groups in ClusterResourceState from Ray 2.61, in a second call before."""
    if hasattr(state, "placement_group_load"):
        state.ClearField("placement_group_load")
        state.placement_group_load.placement_group_data.extend(rows)

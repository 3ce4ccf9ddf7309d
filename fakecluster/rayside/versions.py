"""The Ray releases that we support, and what we do differently by release. It imports no Ray."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fakecluster.errors import FakeClusterError, UntestedRayWarning

OLDEST = (2, 52)
NEWEST = (2, 61)
# The autoscalers whose timers we know: what `known_code.digests` gives for v1 and for v2.
AUTOSCALER_DIGESTS = {
    "2.52.0 to 2.52.1": "8df743887758 791730956d96 fcd230c2dad1 edce8660aaf6",
    "2.53.0": "498ef4646cfb a52e4a1411ac de5d210dc0d0 408c8b109f89",
    "2.54.0 to 2.54.1": "365945ff1ad5 d36aad54cdbb 013c334f08f6 7ba506b2df8e",
    "2.55.0 to 2.55.1": "54031d75b9c0 2823aee8181a fd60032cfd7e 2cbd0afb0edc",
    "2.56.0 to 2.56.1": "fbcdb00b7405 312b45f246f1 3b22d88ad708 a7284ac68935",
    "2.57.0 to 2.58.2": "8cba0d25fac3 ac0286b3f7f3 f3f31cab4a8a 230fa297fdf4",
    "2.59.0": "c8218829fcaa f75d56fd3785 04129a33f2ae 9b9e108c1d62",
    "2.60.0 to 2.60.1": "972004bbe14a 184f9f07ec6e e90a9270006f 7266d967fdda",
    "2.61.0": "b6b0c6a784b6 4593874a6d35 ca8d9d0d0c18 1532096ad33c",
}
# Why a lost object is not made again, in ObjectRecoveryManager::ReconstructObject of Ray 2.53.
_ERROR_TYPES_BEFORE_2_54 = {
    "OBJECT_UNRECONSTRUCTABLE_LINEAGE_DISABLED": "OBJECT_LOST",
    "OBJECT_UNRECONSTRUCTABLE_PUT": "OBJECT_LOST",
    "OBJECT_UNRECONSTRUCTABLE_RETRIES_DISABLED": "OBJECT_LOST",
    "OBJECT_UNRECONSTRUCTABLE_TASK_CANCELLED": "TASK_CANCELLED",
}
_WARNED_OF = "FAKECLUSTER_WARNED_OF_RAY"  # child processes inherit it, and so stay quiet


def installed() -> str:
    """Ray's version. Importing Ray for it would be slow, and too early for our settings."""
    return str(sys.modules["ray"].__version__) if "ray" in sys.modules else _version_on_disk()


@functools.cache
def _version_on_disk() -> str:
    spec = importlib.util.find_spec("ray")
    if spec is None or spec.origin is None:
        raise FakeClusterError("fakecluster needs Ray.\n  Run: pip install ray")
    own_file = Path(spec.origin).with_name("_version.py")  # very old releases have none
    source = (own_file if own_file.exists() else Path(spec.origin)).read_text("utf-8")
    return str(re.findall(r"""(?m)^_*version_* = ["'](.+)["']""", source)[0])


def release(version: str | None = None) -> tuple[int, int]:
    """Major and minor number of a version, by default the installed Ray's."""
    major, minor = re.findall(r"\d+", version or installed())[:2]
    return int(major), int(minor)


def check_supported(warn: Callable[[Warning], object] = warnings.warn) -> None:
    """Refuse an older Ray. Warn of a newer one once, and have every later refusal name it."""
    supported = "Ray {}.{} to {}.{}".format(*OLDEST, *NEWEST)
    if release() < OLDEST:
        raise FakeClusterError(
            f"fakecluster supports {supported}, but Ray {installed()} is installed.\n"
            "  Run: pip install 'ray>={}.{}'".format(*OLDEST)
        )
    untested = f"fakecluster is tested on {supported}; Ray {installed()} may differ."
    FakeClusterError.release_note = f"\n  {untested}" if release() > NEWEST else ""
    if release() > NEWEST:
        warn_once(f"{untested} If its autoscaler has changed, runs are slower.", warn)


def warn_once(text: str, warn: Callable[[Warning], object] = warnings.warn) -> None:
    """Warn about the installed Ray, unless this process or its parent has already done so."""
    if os.environ.get(_WARNED_OF) != installed():
        os.environ[_WARNED_OF] = installed()
        warn(UntestedRayWarning(text))


def unneeded_pending_nodes(scheduler: Any) -> dict[str, list[float]]:
    """Since when v2 has found pending nodes unneeded, by pool. Ray 2.60 began to track it."""
    since = getattr(scheduler, "_pending_unneeded_since_s", {})
    return {pool: list(times) for pool, times in since.items()}


def pending_idle_timeout_s(config: Any) -> float | None:
    """How long v2 keeps an unneeded pending node. Before Ray 2.60, for good."""
    read = getattr(config, "get_pending_idle_timeout_s", None)
    return read() if read else None


def availability_recovery_s(constants: Any) -> float:
    """How long a pool's score keeps rising after an allocation timeout: 0 in older releases."""
    return float(getattr(constants, "RAY_AUTOSCALER_AVAILABILITY_RECOVERY_S", 0))


def recounts_terminated_instances() -> bool:
    """Whether every round of v2 adds all its terminated instances to a counter: before Ray 2.56."""
    return release() < (2, 56)


def takes_requests(autoscaler: str | None) -> bool:
    """Whether `request_resources` works. Before Ray 2.54, it makes every round of v1 fail."""
    return autoscaler != "v1" or release() >= (2, 54)


def thread_counts() -> list[str]:
    """The variables that Ray sets to a task's CPUs. Older releases set only OpenMP's."""
    from ray._private import ray_constants

    read = getattr(ray_constants, "get_num_threads_env_vars", None)
    return read() if read else ["OMP_NUM_THREADS"]


def unknown_actor_error() -> type[ValueError]:
    """What Ray raises for a handle that it does not know. Ray 2.54 gave it a type of its own."""
    from ray import exceptions

    return getattr(exceptions, "ActorHandleNotFoundError", ValueError)


def yield_receipt() -> Any:
    """What a `yield` evaluates to in a streaming generator. Before Ray 2.54 that is None."""
    from ray import _raylet

    stats = getattr(_raylet, "StreamingGeneratorStats", None)
    return stats(object_creation_dur_s=0.0) if stats else None


def cancels_running_calls() -> bool:
    """Whether a plain actor's call counts as cancelled though it has begun: since Ray 2.54."""
    return release() >= (2, 54)


def kills_by_group() -> bool:
    """Whether the memory monitor always kills by group. From Ray 2.56 it goes by time."""
    return release() < (2, 56)


def counts_killed_workers() -> bool:
    """Whether an OutOfMemoryError begins with the number of workers killed: since Ray 2.55."""
    return release() >= (2, 55)


def drains_on_sigterm() -> bool:
    """Whether `ray start --block` drains its node before it ends: since Ray 2.57."""
    return release() >= (2, 57)


def error_type(kind: str) -> str:
    """The installed Ray's ErrorType for a kind of failure, which we name as the newest Ray does."""
    return kind if release() >= (2, 54) else _ERROR_TYPES_BEFORE_2_54.get(kind, kind)


def may_be_infeasible(strategy: str, lacks_nodes: bool) -> bool:
    """Whether the GCS can call such a group infeasible. Before Ray 2.54, it seldom checks sizes."""
    is_found_early = strategy == "STRICT_PACK" or (strategy == "STRICT_SPREAD" and lacks_nodes)
    return is_found_early or release() >= (2, 54)


def gitignore_option() -> dict[str, bool]:
    """Tells Ray's uploads whether to obey .gitignore. Before Ray 2.53 they look it up."""
    obeys_git = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"
    return {"include_gitignore": obeys_git} if release() >= (2, 53) else {}


def agent_port_files() -> list[str]:
    """The files in which a raylet awaits its dashboard agent's ports. Ray 2.54 began to wait."""
    from ray import _raylet

    if release() < (2, 54):
        return []
    ports = ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN")
    return [getattr(_raylet, f"{port}_PORT_NAME") for port in ports]


def has_serve() -> bool:
    """Whether Ray is installed with its extra for Serve."""
    return all(map(importlib.util.find_spec, ("fastapi", "uvicorn", "grpc")))


def set_pending_groups(state: Any, rows: list[Any]) -> None:
    """Put pending groups in a ClusterResourceState. Before Ray 2.61, v1 asks for them apart."""
    if hasattr(state, "placement_group_load"):
        state.ClearField("placement_group_load")
        state.placement_group_load.placement_group_data.extend(rows)

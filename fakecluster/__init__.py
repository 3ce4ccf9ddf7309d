"""Test Ray autoscaling with Ray's own autoscaler, on simulated nodes and a virtual clock."""

# pytest loads this on every run, so names are imported only when they are asked for.
from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import fakecluster.real_time  # noqa: F401  (before a test can freeze the clock)

if TYPE_CHECKING:
    from fakecluster.cluster import FakeCluster as FakeCluster
    from fakecluster.errors import AutoscalerError as AutoscalerError
    from fakecluster.errors import Deadlock as Deadlock
    from fakecluster.errors import FakeClusterError as FakeClusterError
    from fakecluster.errors import InputError as InputError
    from fakecluster.errors import InvariantViolation as InvariantViolation
    from fakecluster.errors import NotOnRealRay as NotOnRealRay
    from fakecluster.errors import NotSimulated as NotSimulated
    from fakecluster.errors import UnknownName as UnknownName
    from fakecluster.errors import WaitTimeout as WaitTimeout
    from fakecluster.spec.pools import Pool as Pool

_HOMES = {
    "AutoscalerError": "errors",
    "Deadlock": "errors",
    "FakeCluster": "cluster",
    "FakeClusterError": "errors",
    "InputError": "errors",
    "InvariantViolation": "errors",
    "NotOnRealRay": "errors",
    "NotSimulated": "errors",
    "Pool": "spec.pools",
    "UnknownName": "errors",
    "WaitTimeout": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

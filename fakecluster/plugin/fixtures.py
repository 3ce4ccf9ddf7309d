"""Our fixtures, and those that Ray's own test suite expects."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from fakecluster.backends.protocol import Backend
from fakecluster.plugin.settings import backend_for, marker_arguments, option, version_of

if TYPE_CHECKING:
    from fakecluster.cluster import FakeCluster


@pytest.fixture
def _fakecluster_backend(pytestconfig: pytest.Config) -> Iterator[Backend]:
    """Open for the test, if --fakecluster has not opened it for the run."""
    with backend_for(pytestconfig) as backend:
        yield backend


@pytest.fixture
def fakecluster_autoscaler(request: pytest.FixtureRequest) -> str:
    """The autoscaler that this test runs on: "v1" or "v2"."""
    return version_of(request.node) or option(request.config, "fakecluster_autoscaler") or "v2"


@pytest.fixture
def fake_cluster_factory(
    request: pytest.FixtureRequest, _fakecluster_backend: Backend
) -> Iterator[Callable[..., FakeCluster]]:
    """Starts a FakeCluster from its arguments, and the marker's. Each replaces the one before."""
    from fakecluster.cluster import FakeCluster

    def start(*pools: Any, **arguments: Any) -> FakeCluster:
        __tracebackhide__ = True
        stack.close()
        given = dict(zip(["pools"], pools, strict=False), **arguments)
        return stack.enter_context(FakeCluster(**{**_defaults(request), **given}))

    with contextlib.ExitStack() as stack:
        yield start


def _defaults(request: pytest.FixtureRequest) -> dict[str, Any]:
    item, config = request.node, request.config
    arguments = marker_arguments(item) or {}
    if version := version_of(item):
        arguments["autoscaler"] = version
    elif isinstance(arguments.get("autoscaler"), list | tuple):  # this run is the list's None
        arguments["autoscaler"] = None
    elif version := option(config, "fakecluster_autoscaler"):
        arguments.setdefault("autoscaler", version)
    if (seed := option(config, "fakecluster_seed")) is not None:
        arguments["seed"] = seed
    if "config" in arguments:
        places = (item.path.parent, config.rootpath)
        beside = (place / arguments["config"] for place in places)
        arguments["config"] = next((p for p in beside if p.exists()), arguments["config"])
    return arguments


@pytest.fixture
def fake_cluster(
    request: pytest.FixtureRequest,
    fake_cluster_factory: Callable[..., FakeCluster],
    _fakecluster_backend: Backend,
) -> FakeCluster:
    """The marker's cluster, with Ray connected. Without a marker, the one that is running."""
    __tracebackhide__ = True
    from fakecluster.cluster import FakeCluster

    if marker_arguments(request.node) is None:
        if "local_autoscaling_cluster" in request.fixturenames:
            request.getfixturevalue("local_autoscaling_cluster")
        if running := _fakecluster_backend.current():
            return FakeCluster._attached_to(running)
    return fake_cluster_factory()


@pytest.fixture
def enable_v2(fakecluster_autoscaler: str) -> bool:
    """Ray's tests parametrize this; otherwise it follows --fakecluster-autoscaler."""
    return fakecluster_autoscaler == "v2"


@pytest.fixture
def shutdown_only(_fakecluster_backend: Backend) -> Iterator[None]:
    """Calls `ray.shutdown()` after the test."""
    import ray

    yield
    ray.shutdown()


@pytest.fixture
def local_autoscaling_cluster(
    request: pytest.FixtureRequest, enable_v2: bool, _fakecluster_backend: Backend
) -> Iterator[Any]:
    """A started AutoscalingCluster, from the parameter (head resources, pools, system config)."""
    import ray
    from ray.cluster_utils import AutoscalingCluster

    head_resources, pools, system_config = copy.deepcopy(request.param)
    cluster = AutoscalingCluster(head_resources, pools, autoscaler_v2=enable_v2)
    cluster.start(_system_config=system_config)
    yield cluster
    ray.shutdown()
    cluster.shutdown()

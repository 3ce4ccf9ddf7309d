"""What the real backend does before any Ray process starts."""

import os
import subprocess
import sys

import pytest
import ray
from ray._private import ray_constants, services
from ray._private.node import Node
from ray.cluster_utils import AutoscalingCluster, Cluster

from fakecluster import NotOnRealRay, Pool
from fakecluster.backends.real.backend import RealBackend
from fakecluster.spec.pools import ClusterSpec


@pytest.fixture(autouse=True)
def no_node_may_start(monkeypatch):
    """Should a refusal be missing, real Ray must still not be given what it was to refuse."""
    monkeypatch.setattr(Node, "__init__", lambda *_, **__: pytest.fail("a node was started"))


@pytest.mark.parametrize(
    "start",
    [
        lambda backend: backend.start(ClusterSpec(pools=(Pool("t", resources={"TPU": 4}),)), 0),
        lambda backend: backend.start(ClusterSpec(head=Pool("h", resources={"TPU": 4})), 0),
        lambda _: ray.init(resources={"TPU": 4}),
        lambda _: Cluster().add_node(resources={"TPU": 4}),
        lambda _: AutoscalingCluster({}, {"t": {"resources": {"TPU": 4}}}).start(),
    ],
    ids=["pool", "head", "init", "Cluster", "AutoscalingCluster"],
)
def test_a_tpu_is_refused_however_it_is_asked_for(backend, start):
    with pytest.raises(NotOnRealRay, match="TPU resource"):
        start(backend)
    assert backend.current() is None


def test_a_fraction_of_a_resource_is_refused(backend):
    with pytest.raises(NotOnRealRay, match=r'"half" has 0\.5 CPU'):
        backend.start(ClusterSpec(pools=(Pool("half", cpus=0.5),)), 0)


def test_a_node_off_the_loopback_address_is_refused(backend):
    with pytest.raises(NotOnRealRay, match="every interface"):
        Cluster().add_node(node_ip_address="127.0.0.2")


def test_with_no_cluster_auto_finds_none(backend, monkeypatch):
    monkeypatch.setattr(services, "_find_address_from_flag", lambda _: pytest.fail("it searched"))
    with pytest.raises(ConnectionError, match="Could not find any running Ray"):
        ray.init(address="auto")


def test_a_ray_that_was_imported_first_is_kept_to_loopback(monkeypatch, request):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    request.getfixturevalue("backend")
    assert ray_constants.ENABLE_RAY_CLUSTER is False


def test_closing_undoes_every_change(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "somebody-elses")

    def state():
        owners = (Node, AutoscalingCluster, services, ray_constants)
        return dict(os.environ), [dict(vars(owner)) for owner in owners]

    before, backend = state(), RealBackend()
    backend.open()
    folder = os.environ["RAY_TMPDIR"]
    mode, address = os.stat(folder).st_mode & 0o777, os.environ["RAY_ADDRESS"]
    backend.close()

    assert (mode, address) == (0o700, "fakecluster-has-no-cluster-running")
    assert state() == before
    assert not os.path.exists(folder)


def test_preparing_the_environment_imports_no_ray():
    program = (
        "import sys; from fakecluster.backends.real import backend, environment;"
        "environment.prepare(); print('ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"

"""Plain Ray tests that must pass both simulated and with --fakecluster-backend=real."""

import gc

import pytest

from fakecluster.plugin.settings import backend_for


@pytest.fixture(scope="module", autouse=True)
def backend(pytestconfig):
    with backend_for(pytestconfig) as backend:
        yield backend


@pytest.fixture(scope="module")
def one_node(backend):
    """One node for a whole file, since real Ray starts slowly."""
    import ray

    ray.init(num_cpus=2, num_gpus=2, resources={"disk": 4}, namespace="contract")
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def cluster(backend, request):
    """A head without CPUs, for a whole file, with the file's SYSTEM_CONFIG."""
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.add_node(num_cpus=0, _system_config=getattr(request.module, "SYSTEM_CONFIG", {}))
    ray.init(address=cluster.address, namespace="contract")
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def add_node(cluster):
    """Adds nodes that last for one test."""
    older = set(cluster.worker_nodes)
    yield cluster.add_node
    for node in cluster.worker_nodes - older:
        cluster.remove_node(node)


@pytest.fixture
def gate(tmp_path):
    from .support import Gate

    gate = Gate(tmp_path)
    yield gate
    gate.open()
    gc.collect(1)  # a caught exception's traceback may hold an actor's handle

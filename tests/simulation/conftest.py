import pytest

from fakecluster.plugin.settings import backend_for


@pytest.fixture(scope="module")
def simulation(pytestconfig):
    with backend_for(pytestconfig) as backend:
        if backend.name != "simulated":
            pytest.skip("these tests are about the simulator")
        yield backend


@pytest.fixture
def local_ray(simulation):
    import ray

    ray.init(num_cpus=2)
    yield
    ray.shutdown()

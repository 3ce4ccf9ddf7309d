"""A raylet's resources can be changed while it runs, which is how v2 follows a pod's resize."""

import time

import pytest
import ray

from fakecluster.rayside.versions import release

from .support import eventually

pytestmark = pytest.mark.skipif(release() < (2, 56), reason="new in Ray 2.56")


@pytest.fixture(autouse=True)
def _cluster(backend):
    ray.init(num_cpus=1)
    yield
    ray.shutdown()


def test_waiting_work_starts_and_what_it_holds_is_not_taken_away():
    gcs, node = ray._private.worker.global_worker.gcs_client, ray.nodes()[0]["NodeID"]
    _ref = ray.remote(num_cpus=3)(lambda: time.sleep(100)).remote()
    assert gcs.resize_raylet_resource_instances(node, {"CPU": 4})["CPU"] == 4
    eventually(
        lambda: (ray.cluster_resources()["CPU"], ray.available_resources().get("CPU")), (4, 1)
    )
    assert ray.nodes()[0]["Resources"]["CPU"] == 1  # as it registered
    assert gcs.resize_raylet_resource_instances(node, {"CPU": 1})["CPU"] == 3
    with pytest.raises(ValueError, match="Cannot resize unit instance resource 'GPU'"):
        gcs.resize_raylet_resource_instances(node, {"GPU": 1})
    with pytest.raises(ValueError, match="is not alive"):
        gcs.resize_raylet_resource_instances("ab" * 28, {"CPU": 1})

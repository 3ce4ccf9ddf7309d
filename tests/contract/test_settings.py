"""What a cluster takes from its environment and from `_system_config`."""

import time

import pytest
import ray
from ray import exceptions as errors
from ray.cluster_utils import Cluster

from .support import error_of, finish, get, here, large, on, remove, run

VARIABLES = {
    "RAY_task_retry_delay_ms": "1500",
    "RAY_NODE_MARKET_TYPE": "spot",
    "RAY_NODE_ZONE": "north",
}
SYSTEM_CONFIG = {
    "lineage_pinning_enabled": False,
    "locality_aware_leasing_enabled": False,
    "object_timeout_milliseconds": 123,
}


@pytest.fixture(scope="module", autouse=True)
def cluster(backend):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in VARIABLES.items():
            patch.setenv(name, value)
        cluster = Cluster()
        labels = {"ray.io/availability-zone": "south"}
        cluster.add_node(num_cpus=1, labels=labels, _system_config=SYSTEM_CONFIG)
        ray.init(address=cluster.address)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


def test_default_labels_come_from_the_environment_and_give_way_to_the_users(cluster):
    assert ray.nodes()[0]["Labels"] == {
        "ray.io/node-id": cluster.head_node.node_id,
        "ray.io/market-type": "spot",
        "ray.io/availability-zone": "south",
    }


def test_a_worker_reads_the_clusters_settings():
    assert get(run.remote(lambda: ray._config.object_timeout_milliseconds())) == 123


def test_a_retry_waits_for_its_delay(tmp_path):
    def fail_once(note=tmp_path / "first"):
        if not note.exists():
            note.write_text(str(time.time()))
            raise KeyError
        return time.time() - float(note.read_text())

    assert 1.5 <= get(run.options(retry_exceptions=True).remote(fail_once)) < 30


def test_without_locality_and_lineage_a_task_stays_home_and_a_lost_result_lost(cluster, add_node):
    far = add_node(num_cpus=1)
    read, unread = (run.options(**on(far)).remote(large, word) for word in ("read", "unread"))
    finish(read, unread)
    assert get(run.remote(lambda _: here(), read)) == cluster.head_node.node_id
    remove(cluster, far)
    assert isinstance(error_of(unread), errors.ObjectLostError)

import pytest
import ray
import requests
from prometheus_client.parser import text_string_to_metric_families

from fakecluster import Pool

pytestmark = [
    pytest.mark.any_clock,
    pytest.mark.fakecluster(
        pools=[
            Pool("gpu", cpus=2, gpus=1, boot_s=6),
            Pool("unused", cpus=0, resources={"tape": 1}),
        ],
        autoscaler=["v1", "v2"],
        update_interval_s=1,
        idle_timeout_s=4,
    ),
]

# Nothing fails here, and without node updaters nothing is updated or recovered.
ALWAYS_ZERO = [
    "config_validation_exceptions_total",
    "drain_node_exceptions_total",
    "failed_create_nodes_total",
    "failed_recoveries_total",
    "failed_updates_total",
    "node_launch_exceptions_total",
    "recently_failed_nodes",
    "recovering_nodes",
    "reset_exceptions_total",
    "successful_recoveries_total",
    "successful_updates_total",
    "update_loop_exceptions_total",
    "updating_nodes",
    "worker_update_time_seconds_count",
]
V1_ONLY = ["running_workers_nodes", "started_nodes_total", "worker_create_node_time_seconds_count"]
FOLLOWED = ["active_nodes", "cluster_resources", "pending_nodes", "pending_resources"]


@ray.remote(num_gpus=1)
class Resident:
    def ready(self):
        return True


def test_every_metric_follows_a_scale_up_and_down(fake_cluster, eventually):
    is_v1 = fake_cluster.autoscaler == "v1"

    def metric(name, **labels):
        return fake_cluster.metric(f"autoscaler_{name}", **labels)

    def nodes():
        return metric("pending_nodes", NodeType="gpu"), metric("active_nodes", NodeType="gpu")

    eventually(lambda: metric("active_nodes", NodeType="ray.head.default"), 1)
    assert nodes() == (0, 0)
    assert metric("cluster_resources", resource="CPU") == 0

    residents = [Resident.remote() for _ in range(2)]
    eventually(nodes, (2, 0))
    assert metric("pending_resources", resource="CPU") == 4
    assert metric("pending_resources", resource="GPU") == 2

    ray.get([resident.ready.remote() for resident in residents])
    eventually(nodes, (0, 2))
    eventually(lambda: metric("cluster_resources", resource="GPU"), 2)
    eventually(lambda: [metric(name) for name in V1_ONLY], [2 if is_v1 else 0] * len(V1_ONLY))
    assert (metric("update_time_seconds_count") > 0) == is_v1
    assert metric("stopped_nodes_total") == 0

    del residents
    eventually(nodes, (0, 0))
    # Ray 2.55's v2 counts each stop again in every round.
    eventually(lambda: metric("stopped_nodes_total") >= 2, True)
    eventually(lambda: metric("running_workers_nodes"), 0)
    assert metric("active_nodes", NodeType="unused") == 0
    assert {name: metric(name) for name in ALWAYS_ZERO} == dict.fromkeys(ALWAYS_ZERO, 0)


def test_the_endpoint_serves_no_metric_that_this_suite_leaves_out(fake_cluster):
    fake_cluster.metric("autoscaler_active_nodes")  # on real Ray, this waits for the endpoint
    response = requests.get(fake_cluster.metrics_url, timeout=30)
    served = {
        family.name.removeprefix("autoscaler_")
        for family in text_string_to_metric_families(response.text)
        if not family.name.endswith("_created")
    }
    checked = [*ALWAYS_ZERO, *V1_ONLY, *FOLLOWED, "update_time_seconds", "stopped_nodes"]
    assert served == {name.removesuffix("_total").removesuffix("_count") for name in checked}
    assert response.headers["Content-Type"].startswith("text/plain")

import pytest
import ray
from ray.autoscaler.sdk import request_resources
from ray.util.placement_group import placement_group, remove_placement_group

from fakecluster import Pool
from fakecluster.record.status import Demand, GroupDemand

# Short timers keep these tests quick on the real backend too.
pytestmark = [
    pytest.mark.any_clock,
    pytest.mark.fakecluster(autoscaler=["v1", "v2"], update_interval_s=1),
]


@ray.remote
class Resident:
    def ready(self):
        return True


def live_workers(status):
    counts = {**status.idle_nodes}
    for pool, count in status.active_nodes.items():
        counts[pool] = counts.get(pool, 0) + count
    del counts["ray.head.default"]
    return counts


@pytest.mark.fakecluster(pools=[Pool("pair", cpus=2, min_workers=2, max_workers=2)])
def test_only_the_newer_autoscaler_says_what_keeps_each_node_busy(
    fake_cluster, ray_status, eventually
):
    def nodes_using_cpu():
        return ray_status("--verbose").count("Resource: CPU currently in use.")

    per_node = 1 if fake_cluster.autoscaler == "v2" else 0
    resident = Resident.options(num_cpus=2).remote()
    ray.get(resident.ready.remote())
    eventually(nodes_using_cpu, per_node)

    ray.get(placement_group([{"CPU": 2}]).ready())
    eventually(nodes_using_cpu, 2 * per_node)
    assert "Resource: bundle_group_" not in ray_status("-v")


@pytest.mark.fakecluster(pools=[Pool("one", min_workers=1, max_workers=1)])
def test_only_the_newer_autoscaler_tells_idle_nodes_from_active_ones(fake_cluster, eventually):
    def counts():
        status = fake_cluster.status()
        return status.active_nodes.get("one", 0), status.idle_nodes.get("one", 0)

    eventually(counts, (0, 1) if fake_cluster.autoscaler == "v2" else (1, 0))
    resident = Resident.options(num_cpus=1).remote()
    ray.get(resident.ready.remote())
    eventually(counts, (1, 0))


@pytest.mark.fakecluster(pools=[Pool("small", cpus=2)])
def test_demands_are_listed_until_they_are_withdrawn(fake_cluster, ray_status, eventually):
    tasks = [ray.remote(num_cpus=8)(lambda: None).remote() for _ in range(3)]
    group = placement_group([{"CPU": 4}] * 2, strategy="STRICT_SPREAD")

    eventually(lambda: fake_cluster.status().pending_demands, (Demand({"CPU": 8}, 3),))
    eventually(
        lambda: fake_cluster.status().pending_groups,
        (GroupDemand((Demand({"CPU": 4}, 2),), "STRICT_SPREAD", 1),),
    )
    for flags in ((), ("-v",), ("--verbose",)):
        text = ray_status(*flags)
        assert "{'CPU': 8.0}: 3+ pending tasks/actors" in text
        assert "{'CPU': 4.0} * 2 (STRICT_SPREAD): 1+ pending placement groups" in text

    for task in tasks:
        ray.cancel(task)
    remove_placement_group(group)
    eventually(lambda: "(no resource demands)" in ray_status(), True)


@pytest.mark.fakecluster(pools=[Pool("slow", max_workers=2, boot_s=6)], idle_timeout_s=4)
def test_nodes_are_pending_then_live_then_gone(fake_cluster, eventually):
    residents = [Resident.options(num_cpus=1).remote() for _ in range(2)]
    eventually(lambda: fake_cluster.status().pending_nodes, {"slow": 2})
    assert fake_cluster.nodes("slow") == []

    ray.get([resident.ready.remote() for resident in residents])
    eventually(lambda: live_workers(fake_cluster.status()), {"slow": 2})
    eventually(lambda: fake_cluster.status().pending_nodes, {})

    del residents
    eventually(lambda: live_workers(fake_cluster.status()), {})
    eventually(lambda: fake_cluster.nodes("slow"), [])


@pytest.mark.fakecluster(pools=[Pool("pair", cpus=2)])
def test_a_standing_request_is_listed_and_met(fake_cluster, eventually):
    request_resources(num_cpus=3)
    eventually(lambda: fake_cluster.status().requested_resources, (Demand({"CPU": 1}, 3),))
    eventually(lambda: len(fake_cluster.nodes("pair")), 2)

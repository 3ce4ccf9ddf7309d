import pytest
import ray
from ray.autoscaler.sdk import request_resources
from ray.util.placement_group import placement_group

from fakecluster import Pool, faults
from fakecluster.rayside.versions import release, takes_requests

pytestmark = pytest.mark.fakecluster([Pool("cpu")], autoscaler=["v1", "v2"], idle_timeout_s=60)


@ray.remote
def make(size=0):
    return bytes(size)


@ray.remote(num_cpus=1)
class Server:
    pass


def holders(cluster):
    return [cause for node in cluster.explain().nodes for cause in node.causes]


def codes(cluster):
    return [cause.code for cause in holders(cluster)]


def test_an_empty_cluster_has_nothing_to_explain(fake_cluster):
    assert str(fake_cluster.explain()) == "Nothing is pending, and no worker is up."


def test_an_actor_a_group_and_an_object_each_hold_a_node(fake_cluster):
    kept = [Server.remote(), placement_group([{"CPU": 1}], name="gang"), make.remote(2**20)]
    fake_cluster.advance(600)
    assert sorted(map(str, holders(fake_cluster))) == [
        "1 object still referred to (1 MiB)",
        "actor Server",
        "placement group gang",
    ]
    del kept


def test_an_idle_node_says_how_long_it_has_left(fake_cluster):
    ray.get(make.remote())
    fake_cluster.advance(20)
    assert "cpu-1: idle, with 40 s left of its 60 s timeout" in str(fake_cluster.explain())


@pytest.mark.fakecluster([Pool("cpu", min_workers=1)])
def test_the_minimum_and_a_standing_request_hold_a_node_each(fake_cluster):
    if not takes_requests(fake_cluster.autoscaler):
        pytest.skip("v1 fails on every request before Ray 2.54")
    request_resources(num_cpus=2)
    fake_cluster.advance(600)
    assert sorted(codes(fake_cluster)) == ["min_workers", "request_resources"]
    assert fake_cluster.explain().pending == ()


def test_pending_nodes_that_outlive_their_demand_are_named(fake_cluster):
    fake_cluster.inject(faults.NeverJoins())
    refs = [make.remote() for _ in range(3)]
    fake_cluster.advance(60)
    assert codes(fake_cluster) == ["never_joined"] * 3
    for ref in refs:
        ray.cancel(ref)
    fake_cluster.advance(1800 if release() >= (2, 54) else 200)  # older v2 gives up after 300 s
    assert codes(fake_cluster) == ["pending_unneeded"] * 3


def test_a_failed_termination_is_named(fake_cluster):
    fake_cluster.inject(faults.FailedTermination(silently=True))
    ray.get(make.remote())
    fake_cluster.advance(120)
    assert codes(fake_cluster) == ["termination_failed"]


@pytest.mark.fakecluster([Pool("cpu", max_workers=1), Pool("slow", cpus=0, gpus=1, boot_s=900)])
def test_an_idle_node_that_a_pending_group_will_need_is_named(fake_cluster):
    placement_group([{"CPU": 1}, {"GPU": 1}])
    fake_cluster.advance(300)
    assert sorted(codes(fake_cluster)) == ["booting", "pending_group"]


@pytest.mark.fakecluster([Pool("small", cpus=2), Pool("large", cpus=4)], autoscaler="v2")
def test_a_request_that_ray_spreads_over_more_nodes_than_it_needs_holds_them_all(fake_cluster):
    ray.get([make.options(num_cpus=cpus).remote() for cpus in (2, 4)])
    fake_cluster.advance(10)
    request_resources(num_cpus=3)
    fake_cluster.advance(600)
    assert codes(fake_cluster) == ["request_resources"] * 2


@pytest.mark.fakecluster([Pool("cpu", cpus=4)], autoscaler=["v2"], upscaling_speed=100)
def test_a_request_of_mixed_sizes_is_met_by_the_fewest_nodes_that_hold_it(fake_cluster):
    request_resources(bundles=[{"CPU": 1}, {"CPU": 3}] * 4)
    fake_cluster.advance(60)
    assert (len(fake_cluster.nodes()), fake_cluster.explain().pending) == (4, ())

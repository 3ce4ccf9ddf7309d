"""The bounds of a pool and of the cluster."""

import pytest
import ray

from fakecluster import Pool, faults

from .support import (
    alive,
    by_version,
    group,
    launched,
    on_both,
    on_v1,
    on_v2,
    removed,
    run_until,
    said,
    submit,
    waves,
)

pytestmark = pytest.mark.fakecluster(upscaling_speed=100)


@on_both(Pool("a", min_workers=2), Pool("b", min_workers=1), Pool("c"), idle_timeout_s=10)
def test_each_pool_starts_at_its_minimum_and_stays_there(fake_cluster):
    fake_cluster.advance(60)
    assert (sorted(alive(fake_cluster)), waves(fake_cluster)) == (["a-1", "a-2", "b-1"], {0: 3})


@on_both(Pool("cpu", min_workers=3))
def test_a_lost_node_of_the_minimum_is_replaced(fake_cluster):
    fake_cluster.advance(12)
    fake_cluster.inject(faults.Crash("cpu-2"))
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {0: 3, 15: 1}


@on_both(Pool("cpu", boot_s=60))
def test_the_nodes_of_a_new_minimum_count_towards_the_demand_of_the_same_tick(fake_cluster):
    fake_cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 2}}))
    submit(3)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 3}


@on_both(Pool("cpu", min_workers=1, max_workers=3), idle_timeout_s=20)
def test_a_pool_grows_to_its_maximum_and_shrinks_to_its_minimum(fake_cluster):
    ray.get(submit(9, seconds=10))
    assert launched(fake_cluster) == {"cpu": 3}
    fake_cluster.advance(60)
    assert len(alive(fake_cluster)) == 1


@on_both(Pool("cpu"), Pool("gpu", cpus=0, gpus=1), max_workers=3)
def test_the_clusters_maximum_counts_all_pools_but_not_the_head(fake_cluster):
    submit(2)
    fake_cluster.advance(10)
    submit(4, GPU=1)
    fake_cluster.advance(30)
    assert (launched(fake_cluster), removed(fake_cluster)) == ({"cpu": 2, "gpu": 1}, {})


@on_both(Pool("cpu"), max_workers=2)
def test_a_group_beyond_the_clusters_maximum_gets_no_node(fake_cluster):
    group("STRICT_SPREAD", 1, 1, 1)
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {}
    group("STRICT_SPREAD", 1, 1)
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"cpu": 2}


def start_three_that_finish_at(cluster, *times_s):
    """Gives cpu-1, cpu-2 and cpu-3 a task each."""
    for serial, time_s in enumerate(times_s, start=1):
        submit(seconds=time_s - 10 * serial + 5)
        run_until(cluster, 10 * serial)


LOWERED = {
    "pool": lambda most: faults.ConfigChange({"cpu": {"max_workers": most}}),
    "cluster": lambda most: faults.ConfigChange(max_workers=most),
}


@on_both(Pool("cpu"))
@pytest.mark.parametrize("maximum", LOWERED)
@pytest.mark.parametrize(
    ("most", "gone"), [(3, []), (2, ["cpu-2"]), (1, ["cpu-2", "cpu-3"])], ids=["3", "2", "1"]
)
def test_a_lowered_maximum_removes_the_nodes_that_have_idled_longest(
    fake_cluster, maximum, most, gone
):
    start_three_that_finish_at(fake_cluster, 1000, 32, 42)
    run_until(fake_cluster, 52)
    fake_cluster.inject(LOWERED[maximum](most))
    fake_cluster.advance(20)
    assert removed(fake_cluster) == dict.fromkeys(gone, 55)


@on_both(Pool("cpu"))
@pytest.mark.parametrize(
    ("maximum", "v1_words", "v2_words"),
    [
        ("pool", "max_workers_per_type", "max number of worker nodes per type reached"),
        ("cluster", "max workers", "max number of worker nodes reached"),
    ],
    ids=["pool", "cluster"],
)
def test_a_lowered_maximum_ends_busy_nodes_too_and_says_why(
    fake_cluster, maximum, v1_words, v2_words
):
    submit(3)
    fake_cluster.advance(12)
    fake_cluster.inject(LOWERED[maximum](1))
    fake_cluster.advance(20)
    assert (len(alive(fake_cluster)), launched(fake_cluster)) == (1, {"cpu": 3})
    reason = by_version(fake_cluster, v1_words, v2_words)
    assert said(fake_cluster, "Removing") == [f"Removing 2 nodes of type cpu ({reason})."]


@on_both(Pool("cpu", boot_s=30))
@pytest.mark.parametrize("maximum", LOWERED)
def test_a_lowered_maximum_removes_a_booting_node_before_one_that_runs(fake_cluster, maximum):
    submit(seconds=1)
    run_until(fake_cluster, 42)
    submit(2)
    run_until(fake_cluster, 57)
    fake_cluster.inject(LOWERED[maximum](1))
    fake_cluster.advance(10)
    assert [(e.node, e.time_s) for e in fake_cluster.events("node_terminated")] == [("cpu-2", 60)]


@on_v2(Pool("cpu", cpus=8, resources={"nothing": 0}))
@pytest.mark.parametrize(
    ("cpus", "gone"), [((5, 7), "cpu-1"), ((7, 5), "cpu-2")], ids=["first", "second"]
)
def test_among_busy_nodes_the_least_used_goes_first(fake_cluster, cpus, gone):
    for amount in cpus:
        submit(CPU=amount)
        fake_cluster.advance(10)
    fake_cluster.inject(LOWERED["pool"](1))
    fake_cluster.advance(10)
    assert removed(fake_cluster) == {gone: 25}


@on_v2(Pool("small", cpus=2), Pool("large", cpus=0, gpus=8, resources={"disk": 1}))
def test_use_is_compared_as_an_average_share_of_each_nodes_resources(fake_cluster):
    submit(CPU=2)
    submit(GPU=6, disk=0.3)
    fake_cluster.advance(12)
    fake_cluster.inject(LOWERED["cluster"](1))
    fake_cluster.advance(5)
    assert removed(fake_cluster) == {"large-1": 15}


@on_both(Pool("cpu"), head_resources={"CPU": 0})
def test_a_maximum_of_zero_leaves_the_head(fake_cluster):
    submit(2)
    fake_cluster.advance(12)
    fake_cluster.inject(LOWERED["cluster"](0))
    fake_cluster.advance(20)
    assert removed(fake_cluster) == {"cpu-1": 15, "cpu-2": 15}


@on_both(Pool("a"), Pool("b", cpus=0, gpus=1))
def test_nodes_that_a_pools_maximum_removes_count_towards_the_clusters(fake_cluster):
    submit(3)
    submit(2, GPU=1)
    fake_cluster.advance(12)
    fake_cluster.inject(faults.ConfigChange({"a": {"max_workers": 1}}, max_workers=3))
    fake_cluster.advance(20)
    assert sorted(node.pool for node in fake_cluster.nodes()) == ["a", "b", "b"]
    assert launched(fake_cluster) == {"a": 3, "b": 2}


@on_v1(Pool("kept", min_workers=1), Pool("extra", cpus=0, gpus=1))
def test_the_clusters_maximum_spares_the_nodes_of_a_minimum(fake_cluster):
    submit(GPU=1)
    fake_cluster.advance(22)
    fake_cluster.inject(LOWERED["cluster"](1))
    fake_cluster.advance(20)
    assert removed(fake_cluster) == {"extra-1": 25}


@on_v2(Pool("cpu"))
def test_a_node_that_is_both_idle_and_beyond_the_maximum_is_removed_for_the_maximum(fake_cluster):
    submit(seconds=1)
    fake_cluster.advance(22)
    fake_cluster.inject(faults.ConfigChange({"cpu": {"max_workers": 0}}, idle_timeout_s=1))
    fake_cluster.advance(10)
    reason = "max number of worker nodes per type reached"
    assert said(fake_cluster, "Removing") == [f"Removing 1 nodes of type cpu ({reason})."]


@on_both(Pool("cpu"), Pool("gpu", cpus=0, gpus=1, boot_s=100))
def test_a_lowered_maximum_removes_a_booting_node_even_before_an_idle_one(fake_cluster):
    submit(seconds=1)
    submit(GPU=1)
    fake_cluster.advance(22)
    fake_cluster.inject(LOWERED["cluster"](1))
    fake_cluster.advance(10)
    assert [event.node for event in fake_cluster.events("node_terminated")] == ["gpu-1"]

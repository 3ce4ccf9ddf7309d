"""`request_resources`: a floor under the cluster's total size."""

import pytest
from ray.autoscaler.sdk import request_resources

from fakecluster import Pool, faults

from .support import (
    alive,
    broken_since,
    by_version,
    launched,
    on_both,
    on_v1,
    on_v2,
    removed,
    run_until,
    section,
    since,
    submit,
    waves,
)

pytestmark = on_both(Pool("cpu", cpus=2), idle_timeout_s=10, upscaling_speed=100)


@pytest.mark.parametrize(("cpus", "nodes"), [(4, 2), (5, 3)])
def test_a_request_is_rounded_up_to_whole_nodes_which_stay(fake_cluster, cpus, nodes):
    request_resources(num_cpus=cpus)
    fake_cluster.advance(40)
    assert (waves(fake_cluster), removed(fake_cluster)) == ({5: nodes}, {})


@on_both(Pool("cpu", cpus=2), Pool("gpu", gpus=2))
def test_requested_bundles_choose_their_pools(fake_cluster):
    request_resources(bundles=[{"GPU": 1}] * 3 + [{"CPU": 2}])
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"gpu": 2, "cpu": 1}


@on_both(head_resources={"CPU": 2})
def test_the_heads_resources_count_towards_a_request(fake_cluster):
    request_resources(num_cpus=4)
    fake_cluster.advance(40)
    assert (launched(fake_cluster), removed(fake_cluster)) == ({"cpu": 1}, {})


@on_v1(head_resources={"CPU": 2})
def test_a_request_is_met_by_the_head_first_so_that_workers_can_leave(fake_cluster):
    submit(6, seconds=11)
    request_resources(num_cpus=4)
    fake_cluster.advance(40)
    assert (launched(fake_cluster), len(alive(fake_cluster))) == ({"cpu": 2}, 1)


def test_resources_in_use_count_towards_a_request(fake_cluster):
    submit(4)
    fake_cluster.advance(12)
    request_resources(num_cpus=6)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 2, 15: 1}


@on_both(Pool("cpu", cpus=2, boot_s=60))
@pytest.mark.parametrize(("tasks", "nodes"), [(4, 2), (5, 3)])
def test_requested_nodes_also_serve_waiting_work(fake_cluster, tasks, nodes):
    request_resources(num_cpus=4)
    submit(tasks)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: nodes}


def test_a_new_minimum_counts_towards_a_request(fake_cluster):
    fake_cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 2}}))
    request_resources(num_cpus=6)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 3}


@on_both(Pool("cpu", cpus=2, max_workers=3, boot_s=60))
def test_requested_nodes_count_against_the_pools_maximum(fake_cluster):
    submit(2)
    fake_cluster.advance(12)
    request_resources(num_cpus=4)
    submit(8)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 1, 15: 2}


def test_a_request_replaces_the_last_and_frees_its_nodes_at_once(fake_cluster):
    request_resources(num_cpus=6)
    run_until(fake_cluster, 32)
    request_resources(num_cpus=2)
    run_until(fake_cluster, 52)
    request_resources(num_cpus=0)
    fake_cluster.advance(10)
    assert waves(fake_cluster, "node_dead") == {35: 2, 55: 1}


@on_both(Pool("cpu", cpus=2), Pool("gpu", cpus=0, gpus=1))
def test_a_request_keeps_no_node_that_it_has_no_use_for(fake_cluster):
    request_resources(num_cpus=2)
    submit(seconds=1, GPU=1)
    fake_cluster.advance(40)
    assert removed(fake_cluster) == {"gpu-1": 20}


@on_both(max_workers=2)
@pytest.mark.parametrize(("cpus", "nodes_on_v2"), [(4, 2), (8, 0)], ids=["at", "beyond"])
def test_a_request_beyond_the_clusters_maximum_gets_it_or_nothing(fake_cluster, cpus, nodes_on_v2):
    request_resources(num_cpus=cpus)
    fake_cluster.advance(20)
    assert len(fake_cluster.events("launch_requested")) == by_version(fake_cluster, 2, nodes_on_v2)


def test_status_lists_a_request_even_when_it_is_met(fake_cluster):
    request_resources(bundles=[{"CPU": 2}, {"CPU": 1}, {"CPU": 2}])
    fake_cluster.advance(20)
    amounts = by_version(fake_cluster, v1=("1", "2"), v2=("1.0", "2.0"))
    assert sorted(section(fake_cluster, "From request_resources")) == [
        f"{{'CPU': {amounts[0]}}}: 1 from request_resources()",
        f"{{'CPU': {amounts[1]}}}: 2 from request_resources()",
    ]


@on_both(Pool("plain", cpus=2), Pool("disk", cpus=4, resources={"disk": 1}))
def test_an_amount_of_zero_asks_for_nothing(fake_cluster):
    request_resources(bundles=[{"CPU": 2, "disk": 0}])
    fake_cluster.advance(40)
    assert (launched(fake_cluster), removed(fake_cluster)) == ({"plain": 1}, {})


@on_v1()
def test_an_empty_bundle_is_no_request(fake_cluster):
    request_resources(bundles=[{}])
    fake_cluster.advance(10)
    assert section(fake_cluster, "From request_resources") == ["(none)"]


def test_a_running_node_has_the_implicit_resources_that_a_request_names(fake_cluster):
    request_resources(bundles=[{"CPU": 1, "node:__internal_implicit_resource_app": 1}] * 2)
    fake_cluster.advance(40)
    assert (waves(fake_cluster), removed(fake_cluster)) == ({5: 2}, {})


@since(2, 56)
@on_v2(Pool("low", max_workers=1), Pool("high", priority=1, max_workers=0))
def test_a_request_keeps_the_node_of_the_higher_priority(fake_cluster):
    submit(2, seconds=11)
    fake_cluster.inject(faults.ConfigChange({"high": {"max_workers": 1}}), after_s=7)
    run_until(fake_cluster, 12)
    request_resources(num_cpus=1)
    fake_cluster.advance(40)
    assert alive(fake_cluster) == ["high-1"]


@on_both(Pool("cpu"))
@since(2, 56)
def test_a_request_may_name_a_fraction(fake_cluster):
    request_resources(bundles=[{"CPU": 0.5}] * 4)
    fake_cluster.advance(10)
    assert launched(fake_cluster) == {"cpu": 2}


@on_both(Pool("cpu"))
@since(2, 56)
def test_true_is_not_taken_for_an_amount_of_one(fake_cluster):
    with pytest.raises(TypeError, match="should be a number"):
        request_resources(bundles=[{"CPU": True}])


@on_v2(Pool("cpu", labels={"zone": "x"}), Pool("gpu", gpus=1))
@pytest.mark.parametrize("bundle", [{}, {"node:__internal_implicit_resource_a": 1}], ids=len)
@broken_since((2, 57), fix=(2, 60))
def test_a_running_node_meets_a_bundle_that_needs_none_of_its_resources(fake_cluster, bundle):
    request_resources(bundles=[{"GPU": 1}, bundle], bundle_label_selectors=[{}, {"zone": "x"}])
    fake_cluster.advance(40)
    assert launched(fake_cluster) == {"cpu": 1, "gpu": 1}

"""Gang requests: what each strategy gets, and what a group that cannot be placed gets."""

import pytest
import ray
from ray.util.placement_group import remove_placement_group

from fakecluster import Pool, faults

from .support import (
    by_version,
    group,
    launched,
    on_both,
    on_v1,
    on_v2,
    removed,
    run_until,
    submit,
    waves,
)

pytestmark = on_both(Pool("cpu", cpus=4, boot_s=30), upscaling_speed=100)


@pytest.mark.parametrize(
    ("strategy", "bundles", "nodes"),
    [
        ("PACK", [2, 2, 2], 2),
        ("SPREAD", [2, 2, 2], 2),
        ("STRICT_SPREAD", [1, 1, 1], 3),
        ("STRICT_PACK", [1, 1, 2], 1),
        ("STRICT_PACK", [2, 2, 1], 0),
    ],
    ids=str,
)
def test_a_groups_strategy_sets_its_number_of_nodes(fake_cluster, strategy, bundles, nodes):
    group(strategy, *bundles)
    fake_cluster.advance(50)
    assert waves(fake_cluster) == ({5: nodes} if nodes else {})


@on_both(Pool("small", cpus=2), Pool("large", cpus=8))
def test_a_strictly_packed_group_gets_a_node_for_its_sum(fake_cluster):
    ray.get(group("STRICT_PACK", 2, 1).ready())
    assert launched(fake_cluster) == {"large": 1}


@on_both(Pool("small", cpus=2), Pool("large", cpus=8), Pool("gpu", gpus=1))
def test_each_bundle_of_a_strictly_spread_group_gets_the_pool_that_suits_it(fake_cluster):
    ray.get(group("STRICT_SPREAD", 2, 2, 2, 2, 7, {"GPU": 1}).ready())
    assert launched(fake_cluster) == {"small": 4, "large": 1, "gpu": 1}


def test_two_strictly_spread_groups_share_nodes(fake_cluster):
    group("STRICT_SPREAD", 2, 2)
    group("STRICT_SPREAD", 2, 2, 2)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 3}


def test_two_strictly_packed_groups_may_go_to_different_nodes(fake_cluster):
    group("STRICT_PACK", 2, 1)
    group("STRICT_PACK", 2, 1)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 2}


@pytest.mark.parametrize(("tasks", "nodes"), [(2, 2), (3, 3)])
def test_tasks_get_the_room_that_a_group_leaves_on_its_nodes(fake_cluster, tasks, nodes):
    group("STRICT_SPREAD", 3, 3)
    submit(tasks)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: nodes}


@on_both(Pool("cpu", cpus=4, min_workers=1), head_resources={"CPU": 1})
def test_a_strictly_spread_group_uses_the_nodes_that_run_already(fake_cluster):
    fake_cluster.advance(7)
    group("STRICT_SPREAD", 1, 1, 1)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {0: 1, 10: 1}


@on_both(Pool("cpu", max_workers=2))
@pytest.mark.parametrize(
    ("strategy", "nodes_on_v1"), [("PACK", 2), ("STRICT_SPREAD", 0)], ids=["pack", "spread"]
)
def test_only_the_older_autoscaler_launches_for_part_of_a_group(
    fake_cluster, strategy, nodes_on_v1
):
    group(strategy, 1, 1, 1)
    fake_cluster.advance(20)
    assert len(fake_cluster.nodes()) == by_version(fake_cluster, v1=nodes_on_v1, v2=0)


@on_both(Pool("cpu", max_workers=3))
def test_a_group_that_cannot_be_placed_does_not_hold_up_the_next(fake_cluster):
    group("STRICT_SPREAD", 1, 1, 1, 1)
    group("STRICT_SPREAD", 1, 1)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 2}


@on_both(Pool("cpu", max_workers=3, boot_s=60))
def test_groups_that_together_pass_a_maximum_stay_within_it(fake_cluster):
    group("STRICT_SPREAD", 1, 1)
    group("STRICT_SPREAD", 1, 1)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 2}


@on_v2(Pool("cpu", boot_s=60), Pool("gpu", cpus=0, gpus=1, boot_s=60), max_workers=3)
def test_the_group_with_more_constraints_is_served_first(fake_cluster):
    group("PACK", 1, 1, 1)
    group("STRICT_SPREAD", {"GPU": 1}, {"GPU": 1})
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"gpu": 2}


@on_both(Pool("cpu", boot_s=60), Pool("gpu", cpus=0, gpus=1, boot_s=60), max_workers=2)
def test_a_strictly_spread_group_is_served_before_tasks(fake_cluster):
    submit(2)
    group("STRICT_SPREAD", {"GPU": 1}, {"GPU": 1})
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"gpu": 2}


@pytest.mark.parametrize("strategy", ["PACK", "STRICT_SPREAD"])
def test_only_the_bundle_that_lost_its_node_gets_a_new_one(fake_cluster, strategy):
    ray.get(group(strategy, 4, 4, 4).ready())
    run_until(fake_cluster, 42)
    fake_cluster.inject(faults.Crash("cpu-2"))
    fake_cluster.advance(50)
    assert waves(fake_cluster) == {5: 3, 45: 1}


@on_both(Pool("cpu"), idle_timeout_s=10)
def test_a_group_keeps_its_nodes_until_it_is_removed(fake_cluster):
    held = group("STRICT_SPREAD", 1, 1)
    run_until(fake_cluster, 42)
    remove_placement_group(held)
    fake_cluster.advance(20)
    assert removed(fake_cluster) == {"cpu-1": 55, "cpu-2": 55}


@on_both(Pool("cpu"), Pool("gpu", cpus=0, gpus=1, boot_s=60), idle_timeout_s=10)
@pytest.mark.parametrize("strategy", ["PACK", "STRICT_SPREAD"])
def test_an_idle_node_waits_for_the_rest_of_its_group(fake_cluster, strategy):
    """v1 lets the node of a strictly spread group go only if no booting node completes it."""
    ray.get(group(strategy, 1, {"GPU": 1}).ready())
    assert (round(fake_cluster.now), removed(fake_cluster)) == (65, {})


@on_v1(Pool("cpu", max_workers=2), idle_timeout_s=10)
def test_no_idle_node_waits_for_a_strictly_spread_group_that_can_never_be_placed(fake_cluster):
    submit(2, seconds=1)
    group("STRICT_SPREAD", 1, 1, 1)
    fake_cluster.advance(40)
    assert removed(fake_cluster) == {"cpu-1": 20, "cpu-2": 20}


@on_v2()
def test_a_lost_bundle_of_a_strictly_spread_group_gets_no_room_beside_its_others(fake_cluster):
    ray.get(group("STRICT_SPREAD", 1, 1).ready())
    run_until(fake_cluster, 42)
    fake_cluster.inject(faults.Crash("cpu-2"))
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 2, 45: 1}

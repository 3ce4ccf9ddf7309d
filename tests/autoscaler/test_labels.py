"""Label selectors. Only v2 reads them."""

import pytest
import ray
from ray.autoscaler.sdk import request_resources

from fakecluster import Pool

from .support import group, launched, on_v1, on_v2, submit

ZONES = (
    Pool("east", cpus=2, labels={"zone": "east", "market": "spot"}, boot_s=30),
    Pool("west", cpus=3, labels={"zone": "west", "market": "spot"}, boot_s=30),
    Pool("north", cpus=4, labels={"zone": "north", "market": "steady"}, boot_s=30),
)
pytestmark = on_v2(*ZONES, upscaling_speed=100)


@pytest.mark.parametrize(
    ("labels", "pools"),
    [
        ({"zone": "west"}, {"west": 1}),
        ({"zone": "in(north,west)"}, {"west": 1}),
        ({"zone": "!east"}, {"west": 1}),
        ({"zone": "!in(east,west)"}, {"north": 1}),
        ({"zone": "!east", "market": "steady"}, {"north": 1}),
        ({"rack": "!seven"}, {"east": 1}),
        ({"zone": "east", "market": "steady"}, {}),
        ({"rack": "seven"}, {}),
    ],
    ids=str,
)
def test_a_task_gets_the_best_of_the_pools_that_its_selector_allows(fake_cluster, labels, pools):
    submit(labels=labels)
    fake_cluster.advance(50)
    assert launched(fake_cluster) == pools


@on_v1(*ZONES)
def test_the_older_autoscaler_ignores_a_selector(fake_cluster):
    submit(labels={"zone": "west"})
    fake_cluster.advance(50)
    assert launched(fake_cluster) == {"east": 1}


def test_a_free_node_with_other_labels_is_no_room(fake_cluster):
    ray.get(submit(seconds=1, labels={"zone": "north"}))
    submit(labels={"zone": "east"})
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"north": 1, "east": 1}


def test_work_without_a_selector_shares_the_node_of_work_with_one(fake_cluster):
    submit()
    submit(labels={"zone": "north"})
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {"north": 1}


@on_v2(Pool("east", cpus=2, labels={"zone": "east"}, boot_s=30), Pool("plain", cpus=8, boot_s=30))
def test_work_with_a_selector_has_the_first_claim_on_the_room_that_it_needs(fake_cluster):
    submit(CPU=2)
    submit(2, labels={"zone": "east"})
    fake_cluster.advance(5)
    assert launched(fake_cluster) == {"east": 2}


@pytest.mark.parametrize(
    ("strategy", "zones", "pools"),
    [
        ("PACK", ["west", "north"], {"west": 1, "north": 1}),
        ("STRICT_PACK", ["north", "north"], {"north": 1}),
        ("STRICT_SPREAD", ["west", "west"], {"west": 2}),
    ],
    ids=["pack", "strict pack", "strict spread"],
)
def test_each_bundle_of_a_group_may_have_a_selector(fake_cluster, strategy, zones, pools):
    selectors = [{"zone": zone} for zone in zones]
    ray.get(group(strategy, 1, 1, bundle_label_selector=selectors).ready())
    assert launched(fake_cluster) == pools


def test_a_request_may_have_selectors(fake_cluster):
    selectors = [{"zone": "north"}, {"market": "spot"}]
    request_resources(bundles=[{"CPU": 1}] * 2, bundle_label_selectors=selectors)
    fake_cluster.advance(60)
    assert launched(fake_cluster) == {"north": 1, "east": 1}


@pytest.mark.parametrize(("first", "pool"), [("north", "north"), ("south", "east")])
def test_a_fallback_is_used_only_if_no_pool_meets_the_first_selector(fake_cluster, first, pool):
    fallback = [{"label_selector": {"zone": "east"}}]
    ray.remote(label_selector={"zone": first}, fallback_strategy=fallback)(lambda: None).remote()
    fake_cluster.advance(20)
    assert launched(fake_cluster) == {pool: 1}

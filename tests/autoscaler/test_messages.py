"""What the autoscaler tells the driver."""

import pytest
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from fakecluster import Pool

from .support import by_version, group, on_both, on_v1, on_v2, said, section, submit

pytestmark = on_both(Pool("cpu", cpus=2, max_workers=2), upscaling_speed=100)
NO_TYPE = "No available node types can fulfill"
ADVICE = "Add suitable node types to this cluster to resolve this issue."


@on_both(
    Pool("big", cpus=4, gpus=2, resources={"TPU": 1}), head_resources={"CPU": 1}, idle_timeout_s=10
)
def test_each_change_of_size_is_told_with_the_new_totals(fake_cluster):
    submit(2, seconds=6, CPU=4)
    fake_cluster.advance(40)
    story = [
        "Adding 2 node(s) of type big.",
        "Resized to 9 CPUs, 4 GPUs, 2 TPUs.",
        "Removing 2 nodes of type big (idle).",
        "Resized to 1 CPUs.",
    ]
    assert said(fake_cluster) == by_version(
        fake_cluster, v1=["Resized to 1 CPUs.", *story], v2=story
    )


@on_both(Pool("cpu", cpus=2), Pool("off", cpus=8, max_workers=0))
def test_a_task_that_fits_no_pool_that_may_be_launched_is_named(fake_cluster):
    submit(2, CPU=8)
    fake_cluster.advance(10)
    assert said(fake_cluster, NO_TYPE) == [
        by_version(
            fake_cluster,
            v1=f"Error: {NO_TYPE} resource request {{'CPU': 8.0}}. {ADVICE}",
            v2=f"{NO_TYPE} resource requests {{'CPU': 8.0}}*2. {ADVICE}",
        )
    ]


@on_v1(head_resources={"disk": 1})
@pytest.mark.parametrize("shape", [{"CPU": 2}, {"disk": 1}], ids=["a pool", "the head"])
def test_work_that_only_waits_for_room_draws_no_complaint(fake_cluster, shape):
    submit(4, **shape)
    fake_cluster.advance(20)
    assert said(fake_cluster, NO_TYPE) == []


@on_v2()
def test_a_group_that_cannot_be_placed_is_named(fake_cluster):
    held = group("STRICT_SPREAD", 1, 1, 1)
    fake_cluster.advance(10)
    detail = f"{held.id.hex()}:STRICT_SPREAD|PENDING"
    [complaint] = said(fake_cluster, NO_TYPE)
    assert (
        complaint
        == f"{NO_TYPE} placement group requests (detail={detail}): {{'CPU': 1.0}}*3. {ADVICE}"
    )


@on_v2()
def test_a_request_that_cannot_be_met_is_named(fake_cluster):
    request_resources(num_cpus=5)
    fake_cluster.advance(10)
    assert said(fake_cluster, NO_TYPE) == [
        f"{NO_TYPE} cluster constraint: {{'CPU': 1.0}}*5. {ADVICE}"
    ]


@on_v2()
def test_a_selector_that_no_pool_meets_is_named(fake_cluster):
    submit(labels={"zone": "east"})
    fake_cluster.advance(10)
    selector = "with label selectors: [zone LABEL_OPERATOR_IN [east]]"
    assert said(fake_cluster, NO_TYPE) == [
        f"{NO_TYPE} resource requests {{'CPU': 1.0}}*1 {selector}. {ADVICE}"
    ]


@on_v1()
def test_work_that_waits_inside_a_group_draws_no_complaint(fake_cluster):
    submit(3, strategy=PlacementGroupSchedulingStrategy(group("PACK", 1)))
    fake_cluster.advance(20)
    assert said(fake_cluster, NO_TYPE) == []
    waiting = "{'CPU': 1.0}: 2+ pending tasks/actors (2+ using placement groups)"
    assert section(fake_cluster, "Pending Demands") == [waiting]

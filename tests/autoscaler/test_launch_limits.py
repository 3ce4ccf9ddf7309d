"""How fast a cluster may grow."""

import pytest
from ray.autoscaler.sdk import request_resources

from fakecluster import Pool, faults

from .support import (
    by_version,
    group,
    launched,
    launched_by,
    metric,
    on_both,
    on_v1,
    on_v2,
    section,
    submit,
    waves,
)

SLOW = Pool("cpu", max_workers=40, boot_s=18)


@on_v1(SLOW)
@pytest.mark.parametrize(
    ("speed", "expected"),
    [
        (0.5, {5: 5, 25: 5, 45: 5, 65: 7}),
        (1, {5: 5, 25: 5, 45: 10, 65: 20}),
        (3, {5: 5, 25: 15, 45: 20}),
    ],
    ids=["half", "one", "three"],
)
def test_booting_nodes_are_at_most_five_or_the_speed_times_those_that_run(
    fake_cluster_factory, speed, expected
):
    cluster = fake_cluster_factory(upscaling_speed=speed)
    submit(40)
    cluster.advance(70)
    assert waves(cluster) == expected


@on_v2(SLOW)
@pytest.mark.parametrize(
    ("speed", "expected"),
    [
        (1, {5: 1, 10: 1, 15: 1, 20: 1, 25: 1, 30: 2, 35: 3}),
        (1.5, {5: 2, 10: 2, 15: 2, 20: 2, 25: 3, 30: 6, 35: 9}),
    ],
    ids=["one", "one and a half"],
)
def test_each_tick_launches_the_speed_times_the_nodes_that_run(
    fake_cluster_factory, speed, expected
):
    cluster = fake_cluster_factory(upscaling_speed=speed)
    submit(30)
    cluster.advance(35)
    assert waves(cluster) == expected


@on_both(Pool("a", max_workers=9, boot_s=60), Pool("b", cpus=0, gpus=1, max_workers=9, boot_s=60))
def test_each_pool_has_a_speed_limit_of_its_own(fake_cluster):
    submit(7)
    submit(7, GPU=1)
    fake_cluster.advance(5)
    each = by_version(fake_cluster, v1=5, v2=1)
    assert launched(fake_cluster) == {"a": each, "b": each}


@on_both(SLOW)
def test_a_new_speed_applies_at_the_next_tick(fake_cluster):
    submit(9)
    fake_cluster.advance(7)
    fake_cluster.inject(faults.ConfigChange(upscaling_speed=100))
    fake_cluster.advance(3)
    assert waves(fake_cluster) == by_version(fake_cluster, v1={5: 5, 10: 4}, v2={5: 1, 10: 8})


@on_v1(SLOW)
@pytest.mark.parametrize(
    "ask",
    [
        pytest.param(lambda _: request_resources(num_cpus=8), id="request"),
        pytest.param(lambda _: group("PACK", *[1] * 8), id="pack"),
        pytest.param(lambda _: group("STRICT_SPREAD", *[1] * 8), id="strict spread"),
        pytest.param(
            lambda c: c.inject(faults.ConfigChange({"cpu": {"min_workers": 8}})), id="minimum"
        ),
    ],
)
def test_minimums_requests_and_groups_are_exempt_from_the_speed_limit(fake_cluster, ask):
    ask(fake_cluster)
    submit(20)
    fake_cluster.advance(15)
    assert waves(fake_cluster) == {5: 8}


@on_v2(Pool("a", max_workers=9), Pool("b", cpus=0, gpus=1, max_workers=9), upscaling_speed=100)
def test_ten_launches_at_once_is_the_limit_across_pools(fake_cluster):
    submit(7)
    submit(7, GPU=1)
    fake_cluster.advance(10)
    assert waves(fake_cluster) == {5: 10, 10: 4}


@on_v2(SLOW, upscaling_speed=100, autoscaler_env={"AUTOSCALER_MAX_CONCURRENT_LAUNCHES": 3})
def test_launches_that_the_cloud_has_not_answered_count_against_the_limit(fake_cluster):
    with fake_cluster.inject(faults.LostLaunch()):
        submit(2)
        fake_cluster.advance(7)
    submit(3)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {10: 1, 15: 1, 20: 1}


@launched_by("v1", "v2")
def test_the_cloud_is_asked_for_five_machines_at_a_time_by_two_callers(launcher):
    launcher.cloud.create_s = 12
    cluster = launcher.start(upscaling_speed=100)
    submit(15)
    cluster.advance(35)
    last_s = by_version(cluster, v1=17, v2=20)
    assert launcher.cloud.creations == [(5, 5), (5, 5), (last_s, 5)]


@launched_by("v1")
def test_launches_under_way_count_as_pending_and_against_the_speed_limit(launcher):
    launcher.cloud.create_s = 60
    cluster = launcher.start({"cpu": {"resources": {"CPU": 2}}})
    submit(6)
    cluster.advance(10)
    assert section(cluster, "Pending") == ["cpu, 3 launching"]
    assert metric(cluster, "pending_resources", resource="CPU") == 6
    submit(20)
    cluster.advance(20)
    assert launcher.cloud.creations == [(5, 3), (15, 2)]


@launched_by("v1")
@pytest.mark.parametrize(
    ("setting", "first_wave"),
    [
        ({"autoscaling_mode": "aggressive"}, 12),
        ({"target_utilization_fraction": 0.125}, 7),
        ({}, 5),
    ],
    ids=["aggressive", "target utilization", "neither"],
)
def test_older_settings_stand_in_for_a_speed_of_zero(launcher, setting, first_wave):
    cluster = launcher.start(upscaling_speed=0, **setting)
    submit(12)
    cluster.advance(6)
    assert sum(count for _, count in launcher.cloud.creations) == first_wave


@launched_by("v1")
def test_nothing_is_launched_while_the_provider_says_that_it_is_not_safe(launcher):
    launcher.cloud.is_safe_to_scale = False
    cluster = launcher.start()
    submit()
    cluster.advance(22)
    launcher.cloud.is_safe_to_scale = True
    cluster.advance(5)
    assert launcher.cloud.creations == [(25, 1)]


@on_v1(SLOW, upscaling_speed=100, autoscaler_env={"AUTOSCALER_MAX_RESOURCE_DEMAND_VECTOR_SIZE": 3})
def test_only_so_many_waiting_tasks_are_planned_for_at_once(fake_cluster):
    submit(2, CPU=1)
    submit(2, CPU=0.9)
    fake_cluster.advance(10)
    assert waves(fake_cluster) == {5: 3}

"""Nodes that die, are preempted or will not end, and an autoscaler that restarts."""

import pytest
import ray

from fakecluster import Pool, faults
from fakecluster.rayside.versions import release

from .support import (
    alive,
    by_version,
    launched,
    metric,
    on_both,
    on_v2,
    removed,
    run_until,
    said,
    since,
    submit,
    waves,
)

pytestmark = on_both(Pool("cpu"), idle_timeout_s=10, upscaling_speed=100)


@pytest.fixture
def dead_nodes_are_noticed(request, fake_cluster):
    has_bug = fake_cluster.autoscaler == "v1" and release() < (2, 59)
    reason = "v1 takes a dead node in the GCS's list for a live one"
    request.applymarker(pytest.mark.xfail(has_bug, reason=reason, raises=AssertionError))


def ended(cluster):
    return {event.node: round(event.time_s) for event in cluster.events("node_terminated")}


def test_a_lost_machine_is_replaced_at_the_next_tick(fake_cluster):
    submit(2)
    fake_cluster.inject(faults.Crash("cpu-1"), after_s=12)
    fake_cluster.advance(30)
    assert (alive(fake_cluster), waves(fake_cluster)) == (["cpu-2", "cpu-3"], {5: 2, 15: 1})


@on_both(idle_timeout_s=300)
def test_a_machine_on_which_ray_died_is_ended(fake_cluster, dead_nodes_are_noticed):
    """v2 learns of the death from the GCS. v1 waits until 30 s after the last heartbeat."""
    submit()
    fake_cluster.inject(faults.Crash("cpu-1", keep_instance=True), after_s=12)
    fake_cluster.advance(60)
    assert ended(fake_cluster) == {"cpu-1": by_version(fake_cluster, v1=40, v2=15)}
    assert waves(fake_cluster) == {5: 1, 15: 1}
    lost = ["Removing 1 nodes of type cpu (lost contact with raylet)."]
    assert said(fake_cluster, "Removing") == by_version(fake_cluster, v1=lost, v2=[])


@on_both(Pool("cpu", min_workers=1))
def test_only_the_newer_autoscaler_replaces_a_preempted_node_during_its_notice(fake_cluster):
    submit()
    fake_cluster.inject(faults.Preempt("cpu-1", notice_s=30), after_s=12)
    fake_cluster.advance(60)
    assert waves(fake_cluster) == {0: 1, by_version(fake_cluster, v1=45, v2=15): 1}
    assert removed(fake_cluster) == {"cpu-1": 42}


def test_a_termination_that_fails_is_repeated_at_the_next_tick(
    fake_cluster, dead_nodes_are_noticed
):
    with fake_cluster.inject(faults.FailedTermination()):
        submit(seconds=1)
        fake_cluster.advance(32)
    fake_cluster.advance(20)
    failed = by_version(fake_cluster, v1=[20, 25, 30], v2=[25, 30])
    assert (list(waves(fake_cluster, "termination_failed")), ended(fake_cluster)) == (
        failed,
        {"cpu-1": 35},
    )


@on_v2(update_interval_s=40)
def test_a_termination_that_has_no_effect_is_repeated_after_five_minutes(fake_cluster):
    with fake_cluster.inject(faults.FailedTermination(silently=True)):
        submit(seconds=1)
        fake_cluster.advance(200)
    assert metric(fake_cluster, "recently_failed_nodes") == 1
    run_until(fake_cluster, 500)
    assert (waves(fake_cluster, "termination_failed"), ended(fake_cluster)) == (
        {120: 1},
        {"cpu-1": 440},
    )


@on_v2(autoscaler_env={"RAY_AUTOSCALER_RECONCILE_RAY_STOP_REQUESTED_STATUS_TIMEOUT_S": 12})
def test_a_drain_that_shows_no_effect_in_time_is_repeated(fake_cluster):
    """For 20 s the autoscaler still sees the node that it has drained."""
    submit(seconds=1)
    fake_cluster.advance(12)
    fake_cluster.inject(faults.StaleReports(lag_s=22))
    run_until(fake_cluster, 80)
    asked = [
        round(e.time_s) for e in fake_cluster.events("autoscaler_said") if "Removing" in e.detail
    ]
    assert (asked, ended(fake_cluster)) == ([40, 55], {"cpu-1": 65})


@since(2, 57)
@on_v2(system_config={"maximum_gcs_dead_node_cached_count": 0})
def test_a_machine_whose_node_the_gcs_has_forgotten_is_ended(fake_cluster):
    submit(2)
    fake_cluster.inject(faults.Crash("cpu-1", keep_instance=True), after_s=12)
    fake_cluster.advance(30)
    assert (ended(fake_cluster), alive(fake_cluster)) == ({"cpu-1": 15}, ["cpu-2", "cpu-3"])


@on_both(Pool("cpu", boot_s=30))
def test_a_restarted_autoscaler_adopts_running_and_booting_nodes(fake_cluster):
    submit(seconds=50)
    run_until(fake_cluster, 37)
    submit(seconds=10)
    run_until(fake_cluster, 42)
    fake_cluster.inject(faults.AutoscalerRestart(down_s=10))
    run_until(fake_cluster, 120)
    assert (waves(fake_cluster), removed(fake_cluster)) == (
        {5: 1, 40: 1},
        {"cpu-2": 95, "cpu-1": 100},
    )


def test_a_restarted_autoscaler_catches_up_on_what_happened_without_it(fake_cluster):
    submit(2)
    fake_cluster.advance(12)
    fake_cluster.inject(faults.AutoscalerRestart(down_s=20))
    fake_cluster.inject(faults.Crash("cpu-1"))
    submit()
    fake_cluster.advance(40)
    assert (alive(fake_cluster), waves(fake_cluster)) == (
        ["cpu-2", "cpu-3", "cpu-4"],
        {5: 2, 35: 2},
    )
    assert metric(fake_cluster, "active_nodes", NodeType="cpu") == 3


@on_both(idle_timeout_s=300)
def test_a_restarted_autoscaler_ends_a_machine_whose_ray_died_meanwhile(
    fake_cluster, dead_nodes_are_noticed
):
    ray.get(submit(seconds=1))
    fake_cluster.inject(faults.AutoscalerRestart(down_s=10))
    fake_cluster.inject(faults.Crash("cpu-1", keep_instance=True))
    fake_cluster.advance(60)
    assert ended(fake_cluster) == {"cpu-1": by_version(fake_cluster, v1=50, v2=20)}


@on_v2(autoscaler_env={"RAY_AUTOSCALER_RECONCILE_TERMINATED_INSTANCE_GC_RETENTION_S": 0})
@since(2, 61)
def test_a_node_is_counted_as_stopped_once_although_the_gcs_keeps_listing_it(fake_cluster):
    submit(seconds=1)
    fake_cluster.advance(60)
    assert (metric(fake_cluster, "stopped_nodes_total"), launched(fake_cluster)) == (1, {"cpu": 1})

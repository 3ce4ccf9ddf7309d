"""Launches that are refused, lost or never finish: each timeout and each retry."""

import pytest
import ray

from fakecluster import Pool, faults

from .support import (
    HOUR_S,
    alive,
    by_version,
    fixed_in,
    launched,
    metric,
    on_both,
    on_v1,
    on_v2,
    run_until,
    said,
    section,
    since,
    submit,
    swallowed,
    waves,
)

pytestmark = on_both(Pool("cpu", boot_s=10), upscaling_speed=100)


def test_a_refused_launch_is_tried_again_at_every_tick(fake_cluster):
    with fake_cluster.inject(faults.Stockout("cpu")):
        submit()
        fake_cluster.advance(22)
    fake_cluster.advance(20)
    assert waves(fake_cluster, "launch_failed") == {5: 1, 10: 1, 15: 1, 20: 1}
    assert waves(fake_cluster) == {25: 1}


@on_both(Pool("cpu"), Pool("gpu", cpus=0, gpus=1))
def test_a_pool_that_is_refused_does_not_hold_up_another(fake_cluster):
    fake_cluster.inject(faults.Stockout("gpu"))
    submit(GPU=1)
    submit()
    fake_cluster.advance(20)
    assert (alive(fake_cluster), waves(fake_cluster)) == (["cpu-1"], {5: 1})


def test_the_part_of_a_launch_that_a_quota_refuses_comes_when_it_is_lifted(fake_cluster):
    with fake_cluster.inject(faults.Quota("cpu", max_nodes=2)):
        submit(3)
        fake_cluster.advance(22)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 2, 25: 1}


@on_v1()
def test_a_refused_launch_is_reported_and_counted(fake_cluster):
    fake_cluster.inject(faults.Stockout("cpu", reason="NoSpotLeft"))
    submit(3)
    fake_cluster.advance(12)
    assert metric(fake_cluster, "node_launch_exceptions_total") == 2
    assert metric(fake_cluster, "failed_create_nodes_total") == 6
    assert said(fake_cluster, "Failed")[0].startswith(
        "Failed to launch 3 node(s) of type cpu. (NoSpotLeft)"
    )


@on_v1()
def test_a_lost_launch_is_repeated_at_the_next_tick(fake_cluster):
    with fake_cluster.inject(faults.LostLaunch()):
        submit()
        fake_cluster.advance(7)
    fake_cluster.advance(20)
    assert (waves(fake_cluster, "launch_lost"), waves(fake_cluster)) == ({5: 1}, {10: 1})


@on_v2(update_interval_s=70)
def test_a_lost_launch_is_repeated_after_ten_minutes_and_fails_after_the_fourth(fake_cluster):
    fake_cluster.inject(faults.LostLaunch())
    submit()
    run_until(fake_cluster, 2550)
    assert waves(fake_cluster, "launch_lost") == {70: 1, 700: 1, 1330: 1, 1960: 1}
    assert section(fake_cluster, "Pending") == ["cpu, 1 launching"]
    assert section(fake_cluster, "Recent failures") == ["(no failures)"]
    run_until(fake_cluster, 2600)
    [failure] = section(fake_cluster, "Recent failures", verbose=True)
    assert failure.partition(" (")[0] == "cpu: LaunchFailed"


@on_v2(autoscaler_env={"RAY_AUTOSCALER_RECONCILE_REQUEST_STATUS_TIMEOUT_S": 22})
def test_a_machine_goes_to_the_oldest_request_so_that_a_newer_one_waits_its_own_time(fake_cluster):
    with fake_cluster.inject(faults.LostLaunch()):
        submit()
        fake_cluster.advance(12)
    submit()
    fake_cluster.advance(40)
    assert waves(fake_cluster) == {15: 1, 40: 1}


@on_both(update_interval_s=250, idle_timeout_s=9 * HOUR_S)
@since(2, 54)
def test_only_the_newer_autoscaler_replaces_a_node_that_has_not_joined_in_an_hour(fake_cluster):
    with fake_cluster.inject(faults.NeverJoins("cpu")):
        submit()
        fake_cluster.advance(600)
    run_until(fake_cluster, 5000)
    replaced = {250: 1, 4250: 1}  # the hour counts from the tick that first saw the machine
    assert waves(fake_cluster) == by_version(fake_cluster, v1={250: 1}, v2=replaced)
    assert waves(fake_cluster, "node_terminated") == by_version(fake_cluster, {}, {4250: 1})


def test_a_slow_boot_is_waited_for(fake_cluster):
    fake_cluster.inject(faults.SlowLaunch("cpu", extra_s=100))
    ray.get(submit(seconds=0))
    assert (round(fake_cluster.now), launched(fake_cluster)) == (115, {"cpu": 1})


def test_a_node_that_is_lost_while_it_boots_is_replaced(fake_cluster):
    submit()
    fake_cluster.inject(faults.Preempt("cpu-1"), after_s=12)
    fake_cluster.advance(30)
    assert (alive(fake_cluster), waves(fake_cluster)) == (["cpu-2"], {5: 1, 15: 1})


KEPT_FOR = "RAY_AUTOSCALER_RECONCILE_TERMINATED_INSTANCE_GC_RETENTION_S"


@since(2, 61)
@on_v2()
@pytest.mark.parametrize(
    ("kept_s", "listed"), [(22, [1, 0]), (0, [0, 0]), (-1, [1, 1])], ids=["22 s", "0 s", "for good"]
)
def test_a_failed_launch_is_listed_for_as_long_as_it_is_kept(fake_cluster_factory, kept_s, listed):
    cluster = fake_cluster_factory(autoscaler_env={KEPT_FOR: kept_s})
    with cluster.inject(faults.Stockout()):
        submit()
        cluster.advance(7)
    counts = []
    for time_s in (37, 42):
        run_until(cluster, time_s)
        counts.append(cluster.status().text.count("LaunchFailed"))
    assert counts == listed


@since(2, 61)
@on_v2(autoscaler_env={KEPT_FOR: 0, "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": 22})
def test_a_node_that_still_boots_is_not_forgotten_and_so_times_out(fake_cluster):
    fake_cluster.inject(faults.NeverJoins())
    submit()
    fake_cluster.advance(40)
    assert waves(fake_cluster, "node_terminated") == {35: 1}


@on_v2()
def test_a_launch_that_has_failed_is_no_longer_pending(fake_cluster):
    fake_cluster.inject(faults.Stockout())
    submit()
    fake_cluster.advance(22)
    assert metric(fake_cluster, "pending_nodes") == 1


@on_v2(Pool("cpu", boot_s=1200), update_interval_s=60)
@fixed_in((2, 54))
def test_a_boot_of_twenty_minutes_is_within_the_allocation_timeout(fake_cluster):
    submit()
    fake_cluster.advance(1400)
    assert launched(fake_cluster) == {"cpu": 1}


@on_v2(Pool("cpu"), autoscaler_env={"RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": 20})
@since(2, 53)
@fixed_in((2, 55), "issues/60566")
@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
def test_a_machine_may_vanish_after_it_has_timed_out(fake_cluster, monkeypatch):
    def fail(*_):
        raise RuntimeError("this round ends half-way")

    fake_cluster.expect_autoscaler_error("half-way|from ALLOCATION_TIMEOUT")
    with fake_cluster.inject(faults.NeverJoins("cpu")), monkeypatch.context() as patch:
        submit()
        fake_cluster.advance(22)
        patch.setattr("ray.autoscaler.v2.scheduler.ResourceDemandScheduler.schedule", fail)
        fake_cluster.advance(20)
        fake_cluster.inject(faults.Crash("cpu-1"))
    fake_cluster.advance(20)
    assert swallowed(fake_cluster) == {"RuntimeError: this round ends half-way"}


@on_v2(
    Pool("cpu"),
    autoscaler_env={
        "RAY_AUTOSCALER_RECONCILE_REQUEST_STATUS_TIMEOUT_S": 1,
        "RAY_AUTOSCALER_RECONCILE_MAX_NUM_RETRY_REQUEST_TO_ALLOCATE": 110,
    },
)
@since(2, 61)
def test_a_request_that_is_repeated_often_keeps_a_short_history_and_still_fails(fake_cluster):
    fake_cluster.inject(faults.LostLaunch("cpu"))
    submit()
    fake_cluster.advance(570)
    manager = fake_cluster._cluster.session.autoscaler.monitor.ray.autoscaler._instance_manager
    records = manager._instance_storage.get_instances()[0].values()
    assert max(len(record.status_history) for record in records) == 200
    assert len(section(fake_cluster, "Recent failures")) == 1
    assert "(no failures)" not in section(fake_cluster, "Recent failures")

"""When an idle node leaves, and which."""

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

pytestmark = on_both(Pool("cpu"), idle_timeout_s=30, upscaling_speed=100)


@pytest.mark.parametrize(("seconds", "gone_s"), [(4, 40), (6, 45)])
def test_a_node_leaves_at_the_first_tick_past_its_idle_timeout(fake_cluster, seconds, gone_s):
    submit(seconds=seconds)
    fake_cluster.advance(60)
    assert removed(fake_cluster) == {"cpu-1": gone_s}
    assert waves(fake_cluster, "node_terminated") == {
        by_version(fake_cluster, gone_s, gone_s + 5): 1
    }
    assert said(fake_cluster, "Removing") == ["Removing 1 nodes of type cpu (idle)."]


@on_both(Pool("cpu", boot_s=10))
def test_a_node_stays_at_the_tick_at_which_its_timeout_is_only_reached(fake_cluster):
    [ref] = submit()
    fake_cluster.advance(7)
    ray.cancel(ref)
    fake_cluster.advance(60)
    assert removed(fake_cluster) == {"cpu-1": 50}  # it has been idle since 15 s


def test_new_work_starts_the_timeout_again(fake_cluster):
    submit(seconds=1)
    run_until(fake_cluster, 31)
    submit(seconds=1)
    fake_cluster.advance(60)
    assert removed(fake_cluster) == {"cpu-1": 65}


@on_both(Pool("cpu", cpus=4))
def test_a_node_that_is_used_at_all_is_not_idle(fake_cluster):
    submit(CPU=0.1)
    fake_cluster.advance(60)
    assert alive(fake_cluster) == ["cpu-1"]


def test_each_node_has_a_timeout_of_its_own(fake_cluster):
    submit(seconds=21)
    fake_cluster.advance(7)
    submit(seconds=1)
    fake_cluster.advance(60)
    assert removed(fake_cluster) == {"cpu-2": 45, "cpu-1": 60}


@on_both(Pool("cpu", idle_timeout_s=10), Pool("gpu", cpus=0, gpus=1))
def test_only_the_newer_autoscaler_reads_a_pools_own_timeout(fake_cluster):
    submit(seconds=1)
    submit(seconds=1, GPU=1)
    fake_cluster.advance(60)
    assert removed(fake_cluster) == {"cpu-1": by_version(fake_cluster, v1=40, v2=20), "gpu-1": 40}


def test_a_shorter_timeout_applies_to_nodes_that_are_idle_already(fake_cluster):
    submit(seconds=1)
    run_until(fake_cluster, 17)
    fake_cluster.inject(faults.ConfigChange(idle_timeout_s=6))
    fake_cluster.advance(20)
    assert removed(fake_cluster) == {"cpu-1": 20}


@on_both(Pool("cpu", min_workers=1))
def test_the_minimum_keeps_the_node_that_was_used_last(fake_cluster):
    if fake_cluster.autoscaler == "v2" and release() < (2, 60):
        pytest.skip("v2 takes idle nodes in order from Ray 2.60")
    for seconds in (16, 12, 6):  # they end at 16, 17 and 16 s
        submit(seconds=seconds)
        fake_cluster.advance(4.5)
    fake_cluster.advance(60)
    assert (alive(fake_cluster), launched(fake_cluster)) == (["cpu-2"], {"cpu": 3})


@on_both(Pool("cpu", min_workers=1))
def test_a_busy_node_counts_towards_the_minimum(fake_cluster):
    submit(seconds=11)
    fake_cluster.advance(2)
    submit()
    fake_cluster.advance(60)
    assert removed(fake_cluster) == {"cpu-1": 45}


@on_both(head_resources={"CPU": 1})
def test_an_idle_head_stays(fake_cluster):
    fake_cluster.advance(60)
    assert (removed(fake_cluster), said(fake_cluster, "Removing")) == ({}, [])


@on_v2()
def test_a_node_that_got_work_as_it_was_about_to_leave_stays_and_leaves_later(fake_cluster):
    """The autoscaler's view is 12 s old, so the node refuses its drain."""
    submit(seconds=1)
    fake_cluster.advance(12)
    fake_cluster.inject(faults.StaleReports(lag_s=12))
    run_until(fake_cluster, 46)
    submit(seconds=20)
    run_until(fake_cluster, 130)
    assert (removed(fake_cluster), launched(fake_cluster)) == ({"cpu-1": 110}, {"cpu": 1})


@on_v2()
def test_an_idle_node_stays_for_waiting_work_that_would_fit_on_it(fake_cluster):
    """The work is reported as waiting for a minute after it has run."""
    fake_cluster.inject(faults.StaleReports(lag_s=60, demand_only=True))
    fake_cluster.advance(1)
    submit(seconds=1)
    run_until(fake_cluster, 160)
    assert (waves(fake_cluster), removed(fake_cluster)) == ({65: 1}, {"cpu-1": 125})


UNNEEDED_FOR_A_MINUTE = {"RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S": 60}


def ended(cluster):
    return waves(cluster, "node_terminated")


@since(2, 60)
@on_v2(Pool("cpu", boot_s=1000), autoscaler_env=UNNEEDED_FOR_A_MINUTE)
def test_each_booting_node_leaves_a_timeout_after_the_demand_for_it_has_gone(fake_cluster):
    refs = submit(3)
    for time_s, ref in zip((22, 42), refs, strict=False):
        run_until(fake_cluster, time_s)
        ray.cancel(ref)
    run_until(fake_cluster, 150)
    assert ended(fake_cluster) == {90: 1, 110: 1}
    assert metric(fake_cluster, "pending_nodes") == 1


@since(2, 60)
@on_v2(Pool("cpu", boot_s=1000), autoscaler_env=UNNEEDED_FOR_A_MINUTE)
def test_new_demand_starts_a_booting_nodes_timeout_again(fake_cluster):
    for start_s, end_s in ((0, 12), (42, 52)):
        run_until(fake_cluster, start_s)
        [ref] = submit()
        run_until(fake_cluster, end_s)
        ray.cancel(ref)
    run_until(fake_cluster, 130)
    assert (ended(fake_cluster), launched(fake_cluster)) == ({120: 1}, {"cpu": 1})


@since(2, 60)
@on_v2(Pool("cpu", boot_s=1000), Pool("gpu", cpus=0, gpus=1), autoscaler_env=UNNEEDED_FOR_A_MINUTE)
def test_booting_and_running_nodes_keep_to_their_separate_timeouts(fake_cluster):
    [ref] = submit()
    submit(seconds=1, GPU=1)
    fake_cluster.advance(12)
    ray.cancel(ref)
    run_until(fake_cluster, 100)
    assert (removed(fake_cluster), ended(fake_cluster)) == ({"gpu-1": 40}, {45: 1, 80: 1})


@since(2, 60)
@on_v2(
    Pool("cpu", boot_s=1000),
    upscaling_speed=1,
    autoscaler_env={"RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S": 7},
)
def test_launches_that_are_still_queued_are_called_off(fake_cluster):
    refs = submit(8)
    fake_cluster.advance(7)
    for ref in refs:
        ray.cancel(ref)
    fake_cluster.advance(60)
    assert launched(fake_cluster) == {"cpu": 3}
    assert metric(fake_cluster, "pending_nodes") == 0

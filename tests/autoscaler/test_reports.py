"""Bugs from Ray's tracker, numbered as in docs/ray-reports.md.

Each test asserts what is right, and must fail on the releases that have the bug. A scenario's
premises are awaited rather than asserted, so that only its verdict can be the expected failure.
"""

import time

import pytest
import ray
from ray.autoscaler.sdk import request_resources

from fakecluster import Pool, faults
from fakecluster.rayside.versions import release

from .support import STILL_OPEN, broken_since, fixed_in, swallowed

pytestmark = pytest.mark.fakecluster(autoscaler=["v2"])

HOUR_S = 3600  # also v2's allocation timeout
GIB = 2**30
TWINS = [Pool("a", max_workers=5), Pool("b", max_workers=5)]
AN_HOUR_TO_JOIN = {
    "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": HOUR_S
}  # 300 s before 2.54


@ray.remote
def work(seconds=0):
    time.sleep(seconds)


def pools_of(happenings):
    return [each.pool for each in happenings]


@pytest.mark.fakecluster(
    pools=[
        Pool("small", cpus=16, gpus=1, memory=28 * GIB, max_workers=5),
        Pool("big", cpus=16, gpus=1, memory=58 * GIB, max_workers=5),
    ],
    autoscaler=["v1"],
)
def test_1_the_smaller_pool_is_chosen_the_second_time_too(fake_cluster):
    for _ in range(2):
        work.options(num_cpus=16, num_gpus=1, memory=28 * GIB).remote(HOUR_S)
        fake_cluster.advance(30)
    assert pools_of(fake_cluster.nodes()) == ["small", "small"]


@fixed_in((2, 53), "issues/53636")
@pytest.mark.fakecluster(pools=TWINS, update_interval_s=20, autoscaler_env=AN_HOUR_TO_JOIN)
def test_2_an_equal_pool_is_tried_after_the_allocation_timeout(fake_cluster):
    fake_cluster.inject(faults.NeverJoins("a"))
    work.remote(HOUR_S)
    fake_cluster.advance(HOUR_S + 100)
    assert pools_of(fake_cluster.events("launch_requested")) == ["a", "b"]
    assert pools_of(fake_cluster.nodes()) == ["b"]


@fixed_in(STILL_OPEN, "issues/53636")
@pytest.mark.fakecluster(pools=TWINS)
def test_2_an_equal_pool_is_tried_when_launches_are_refused(fake_cluster):
    fake_cluster.inject(faults.Stockout("a"))
    work.remote(HOUR_S)
    fake_cluster.wait_until(lambda: fake_cluster.events("launch_failed"), timeout_s=10)
    fake_cluster.advance(100)
    assert pools_of(fake_cluster.nodes()) == ["b"]


@fixed_in((2, 54), "issues/59219")
@pytest.mark.fakecluster(pools=[Pool("cpu", max_workers=30, boot_s=200)], upscaling_speed=1)
def test_3_lowering_a_maximum_cancels_queued_launches(fake_cluster):
    fake_cluster.expect_autoscaler_error("from QUEUED")
    for _ in range(30):
        work.remote(HOUR_S)
    fake_cluster.wait_until(lambda: fake_cluster.events("launch_requested"), timeout_s=10)
    fake_cluster.inject(faults.ConfigChange({"cpu": {"max_workers": 2}}))
    fake_cluster.advance(400)
    assert swallowed(fake_cluster) == set()
    assert len(fake_cluster.nodes()) == 2


@fixed_in((2, 55), "issues/60566")
@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
@pytest.mark.fakecluster(pools=[Pool("cpu")], idle_timeout_s=10)
def test_4_a_node_may_vanish_after_its_termination_failed(fake_cluster, monkeypatch):
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler

    def fail(*_):
        raise RuntimeError("this round ends half-way")

    fake_cluster.expect_autoscaler_error("this round ends half-way|from TERMINATION_FAILED")
    with fake_cluster.inject(faults.FailedTermination("cpu", silently=True)):
        ray.get(work.remote())
        fake_cluster.wait_until(lambda: fake_cluster.events("termination_failed"), timeout_s=60)
        fake_cluster.advance(290)
        # A whole round would give up on the termination after 300 s, and retry it at once.
        with monkeypatch.context() as patch:
            patch.setattr(ResourceDemandScheduler, "schedule", fail)
            fake_cluster.advance(30)
            fake_cluster.inject(faults.Crash("cpu-1"))
    work.remote()
    fake_cluster.advance(60)
    assert swallowed(fake_cluster) == {"RuntimeError: this round ends half-way"}
    assert [event.node for event in fake_cluster.events("node_terminated")] == ["cpu-1", "cpu-2"]


@fixed_in((2, 56), "pull/62026")
@pytest.mark.fakecluster(pools=[Pool("cpu")], idle_timeout_s=10)
def test_5_a_stopped_node_is_counted_once(fake_cluster):
    ray.get(work.remote())
    fake_cluster.wait_until(lambda: fake_cluster.events("node_terminated"), timeout_s=60)
    for _ in range(20):
        request_resources(num_cpus=0)  # news for the autoscaler, so that no round is skipped
        fake_cluster.advance(5)
    assert fake_cluster.metric("autoscaler_stopped_nodes_total") == 1


@fixed_in((2, 57), "issues/64177")
@pytest.mark.fakecluster(pools=[Pool("a", gpus=1), Pool("b")], idle_timeout_s=10)
def test_6_a_pool_that_once_had_a_node_may_be_removed(fake_cluster):
    fake_cluster.expect_autoscaler_error("KeyError: 'a'")
    ray.get(work.options(num_gpus=1).remote())
    fake_cluster.wait_until(lambda: fake_cluster.events("node_terminated"), timeout_s=60)
    fake_cluster.advance(10)
    fake_cluster.inject(faults.ConfigChange({"a": None}))
    work.remote(HOUR_S)
    fake_cluster.advance(30)
    assert swallowed(fake_cluster) == set()
    assert fake_cluster.status().active_nodes["b"] == 1


@fixed_in((2, 59), "issues/65223")
@pytest.mark.fakecluster(pools=[Pool("a", resources={"a": 1}), Pool("b", resources={"b": 1})])
def test_7_two_pools_that_fail_in_one_launch_are_both_retried(fake_cluster):
    with fake_cluster.inject(faults.Stockout()):
        for name in "ab":
            work.options(resources={name: 1}).remote(HOUR_S)
        fake_cluster.wait_until(lambda: len(fake_cluster.events("launch_failed")) == 2, 10)
    fake_cluster.advance(60)
    assert sorted(pools_of(fake_cluster.nodes())) == ["a", "b"]


def abandon_five_pending_nodes(cluster):
    cluster.inject(faults.NeverJoins("cpu"))
    refs = [work.remote() for _ in range(5)]
    cluster.wait_until(lambda: len(cluster.events("launch_requested")) == 5, timeout_s=200)
    for ref in refs:
        ray.cancel(ref)
    cluster.advance(1800)


@fixed_in(STILL_OPEN, "issues/45195")
@pytest.mark.fakecluster(pools=[Pool("cpu", max_workers=5)], autoscaler=["v1", "v2"])
@pytest.mark.fakecluster(update_interval_s=30, autoscaler_env=AN_HOUR_TO_JOIN)
def test_8_pending_nodes_go_with_their_demand(fake_cluster):
    abandon_five_pending_nodes(fake_cluster)
    assert len(fake_cluster.events("node_terminated")) == 5


@pytest.mark.skipif(release() < (2, 60), reason="the setting came with Ray 2.60")
@pytest.mark.fakecluster(
    pools=[Pool("cpu", max_workers=5)],
    autoscaler_env={"RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S": 120},
    update_interval_s=30,
)
def test_8_pending_nodes_go_if_they_are_given_a_timeout(fake_cluster):
    abandon_five_pending_nodes(fake_cluster)
    assert len(fake_cluster.events("node_terminated")) == 5


@fixed_in(STILL_OPEN, "pull/62984")
@pytest.mark.fakecluster(pools=[Pool("cpu", max_workers=4)])
def test_9_a_request_beyond_the_maximum_gets_the_maximum(fake_cluster):
    request_resources(bundles=[{"CPU": 1}] * 5)
    fake_cluster.advance(60)
    assert len(fake_cluster.nodes()) == 4


@broken_since((2, 53), fix=(2, 57))
@pytest.mark.fakecluster(
    config="one_group.yaml", update_interval_s=20, autoscaler_env=AN_HOUR_TO_JOIN
)
def test_10_a_timed_out_pod_is_replaced_at_the_maximum(fake_cluster):
    for _ in range(2):
        work.remote(2 * HOUR_S)
    fake_cluster.wait_until(lambda: len(fake_cluster.nodes()) == 2, timeout_s=120)
    with fake_cluster.inject(faults.NeverJoins("cpu")):
        work.remote(2 * HOUR_S)
        fake_cluster.advance(60)
    fake_cluster.wait_until(lambda: fake_cluster.events("node_terminated"), HOUR_S, poll_s=10)
    fake_cluster.advance(120)
    assert len(fake_cluster.nodes()) == 3


@fixed_in((2, 57), "pull/63424")
@pytest.mark.fakecluster(
    pools=[Pool("cpu")],
    idle_timeout_s=10,
    system_config={"maximum_gcs_dead_node_cached_count": 0},  # a dead node leaves the list at once
)
def test_11_a_node_that_the_gcs_forgets_during_a_drain_counts_as_stopped(fake_cluster):
    fake_cluster.expect_autoscaler_error("AssertionError")
    ray.get(work.remote())
    fake_cluster.wait_until(lambda: fake_cluster.events("node_draining"), timeout_s=60)
    fake_cluster.advance(330)
    assert swallowed(fake_cluster) == set()
    assert len(fake_cluster.events("node_terminated")) == 1


@pytest.mark.fakecluster(config="one_group.yaml")
def test_13_idle_pods_leave_after_replicas_is_lowered_by_hand(fake_cluster):
    refs = [work.remote(100) for _ in range(3)]
    fake_cluster.wait_until(lambda: len(fake_cluster.nodes()) == 3, timeout_s=120)
    fake_cluster.inject(faults.SetReplicas("cpu", 0))
    ray.get(refs)
    fake_cluster.advance(120)
    assert swallowed(fake_cluster) == set()
    assert len(fake_cluster.events("node_terminated")) == 3


def launches_for_64_actors(cluster):
    @ray.remote(num_cpus=1)
    class Slot:
        def ready(self):
            return True

    slots = [Slot.remote() for _ in range(64)]
    ray.get([slot.ready.remote() for slot in slots])
    cluster.advance(60)
    return len(cluster.events("launch_requested"))


# Nodes join half a second before a round.
IN_WAVES = {"pools": [Pool("cpu", max_workers=100, boot_s=9.5)], "autoscaler": ["v1"]}


@pytest.mark.fakecluster(**IN_WAVES)
def test_14_work_is_counted_once_while_demand_and_usage_agree(fake_cluster):
    assert launches_for_64_actors(fake_cluster) == 64


@pytest.mark.fakecluster(**IN_WAVES)
def test_14_work_is_counted_twice_when_demand_lags_usage(fake_cluster):
    """The lag is the GCS's, so no release of the autoscaler's Python is proof against it."""
    fake_cluster.inject(faults.StaleReports(lag_s=1, demand_only=True))
    assert launches_for_64_actors(fake_cluster) > 64


@fixed_in(STILL_OPEN)
@pytest.mark.fakecluster(pools=[Pool("cpu", min_workers=2)])
def test_15_a_maximum_may_be_lowered_while_reports_are_stale(fake_cluster):
    fake_cluster.advance(20)
    fake_cluster.expect_autoscaler_error("from RAY_STOP_REQUESTED to RAY_STOP_REQUESTED")
    fake_cluster.inject(faults.StaleReports(lag_s=22))
    fake_cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 0, "max_workers": 1}}))
    fake_cluster.advance(50)
    assert swallowed(fake_cluster) == set()

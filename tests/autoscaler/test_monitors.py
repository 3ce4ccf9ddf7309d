"""The monitors' own loops: what they read, how they fail, and how they come back."""

import pytest
import ray
from ray._private import ray_constants

from fakecluster import Pool, faults

from .support import (
    alive,
    fixed_in,
    launched,
    launched_by,
    on_both,
    on_v1,
    run_until,
    section,
    since,
    submit,
    swallowed,
    waves,
)

pytestmark = pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
MONITORS = {"v1": "ray.autoscaler._private.monitor", "v2": "ray.autoscaler.v2.autoscaler"}


def failing(error):
    def call(*_, **__):
        raise error

    return call


@on_both(Pool("cpu"))
def test_a_round_in_which_the_gcs_does_not_answer_is_followed_by_the_next(
    fake_cluster, monkeypatch
):
    fake_cluster.expect_autoscaler_error("no answer")
    with monkeypatch.context() as patch:
        name = f"{MONITORS[fake_cluster.autoscaler]}.get_cluster_resource_state"
        patch.setattr(name, failing(TimeoutError("no answer")))
        submit()
        fake_cluster.advance(47)
    fake_cluster.advance(10)
    assert (waves(fake_cluster), swallowed(fake_cluster)) == ({50: 1}, {"TimeoutError: no answer"})


@launched_by("v2")
@fixed_in((2, 55))
def test_a_token_that_is_refused_ends_the_monitor_so_that_it_starts_afresh(kuberay, monkeypatch):
    cluster = kuberay(head={"rayStartParams": {"num-cpus": "0"}, "restart": "Never"}, cpu={})
    cluster.expect_autoscaler_error("bad token")
    with monkeypatch.context() as patch:
        error = ray.exceptions.AuthenticationError("bad token")
        patch.setattr(f"{MONITORS['v2']}.get_cluster_resource_state", failing(error))
        submit()
        cluster.advance(7)
    cluster.advance(30)
    assert launched(cluster) == {}
    assert "has exited after AuthenticationError" in cluster.explain().pending[0].cause.text


@on_both(Pool("cpu"), upscaling_speed=100, invariants=False)  # its status is not written either
@since(2, 61)
def test_a_head_that_is_not_the_leader_scales_nothing_until_it_is(fake_cluster, monkeypatch):
    gcs = type(ray._raylet.GcsClient(address=fake_cluster.address))
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_GCS_LEADER_ELECTION", True)
    with monkeypatch.context() as patch:
        patch.setattr(gcs, "is_gcs_leader", lambda _: False)
        submit()
        fake_cluster.advance(22)
    submit()
    fake_cluster.advance(10)
    assert waves(fake_cluster) == {25: 2}


@launched_by("v1")
def test_the_monitor_exits_at_its_sixth_failure_and_says_so(kuberay):
    cluster = kuberay(head={"rayStartParams": {"num-cpus": "0"}, "restart": "Never"}, cpu={})
    with cluster.inject(faults.ApiError(writes_only=True)):
        submit()
        cluster.advance(27)
        assert "The autoscaler failed" not in cluster.status().text
        cluster.advance(5)
        assert "The autoscaler failed with the following error" in cluster.status().text
    cluster.advance(600)
    assert launched(cluster) == {}


@launched_by("v1")
def test_a_monitor_that_starts_again_clears_its_last_error(kuberay):
    cluster = kuberay(cpu={})
    with cluster.inject(faults.ApiError(writes_only=True)):
        submit()
        cluster.advance(32)
    cluster.advance(10)
    assert (waves(cluster), "failed" in cluster.status().text) == ({35: 1}, False)


@launched_by("v1", "v2")
def test_a_monitor_that_cannot_read_its_configuration_at_its_start_exits(kuberay):
    cluster = kuberay(cpu={})
    with cluster.inject(faults.ApiError(403)):
        cluster.inject(faults.AutoscalerRestart())
        submit()
        cluster.advance(10)
        assert "has exited after HTTPError: 403" in cluster.explain().pending[0].cause.text
    cluster.advance(30)
    assert waves(cluster) == {30: 1}


@on_both(Pool("cpu", boot_s=30), upscaling_speed=100)
def test_an_autoscaler_that_dies_between_two_launches_launches_only_the_rest(fake_cluster):
    fake_cluster.inject(faults.AutoscalerRestart(down_s=10, at_call=3))
    submit(4)
    fake_cluster.advance(60)
    assert waves(fake_cluster) == {5: 2, 20: 2}


@on_both(Pool("cpu"), idle_timeout_s=20, upscaling_speed=100)
def test_an_autoscaler_that_dies_between_a_drain_and_the_termination_catches_up(
    fake_cluster, request
):
    if fake_cluster.autoscaler == "v1":
        request.applymarker(fixed_in((2, 59), "pull/65592"))
    ray.get(submit(2, seconds=0))
    fake_cluster.inject(faults.AutoscalerRestart(at_call=1))
    run_until(fake_cluster, 100)
    assert (alive(fake_cluster), len(fake_cluster.events("node_terminated"))) == ([], 2)


@on_v1(Pool("cpu", max_workers=1), Pool("gpu", cpus=0, gpus=1), update_interval_s=20)
@fixed_in((2, 61))
def test_a_long_queue_of_one_shape_hides_no_other(fake_cluster):
    submit(1100)
    submit(GPU=1)
    fake_cluster.advance(21)
    assert launched(fake_cluster) == {"cpu": 1, "gpu": 1}


@on_v1(
    Pool("cpu", max_workers=0), autoscaler_env={"AUTOSCALER_MAX_RESOURCE_DEMAND_VECTOR_SIZE": 10}
)
@fixed_in((2, 61))
def test_status_lists_every_shape_up_to_the_limit_for_each(fake_cluster):
    submit(30)
    submit(3, CPU=2)
    fake_cluster.advance(6)
    assert section(fake_cluster, "Pending Demands") == [
        "{'CPU': 1.0}: 10+ pending tasks/actors",
        "{'CPU': 2.0}: 3+ pending tasks/actors",
    ]

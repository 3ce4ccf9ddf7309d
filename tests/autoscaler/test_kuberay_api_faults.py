"""Kubernetes refuses, does not answer, or answers late."""

import pytest

from fakecluster import faults

from .support import (
    STILL_OPEN,
    alive,
    fixed_in,
    launched,
    launched_by,
    run_until,
    submit,
    waves,
    writes,
)

on_both = launched_by("v1", "v2")


@on_both
@pytest.mark.parametrize("status", [403, 409, 500])
def test_a_refused_patch_is_repeated_at_the_next_round(kuberay, status):
    cluster = kuberay(cpu={})
    with cluster.inject(faults.ApiError(status, writes_only=True)):
        submit(2)
        cluster.advance(12)
    cluster.advance(10)
    assert [write.status for write in cluster.kubernetes().writes] == [status, status, 200]
    assert waves(cluster) == {15: 2}


@launched_by(pytest.param("v1", marks=fixed_in(STILL_OPEN)), "v2")
def test_a_refused_deletion_is_repeated_until_the_pod_has_gone(kuberay):
    cluster = kuberay(cpu={"replicas": 1})
    run_until(cluster, 61)
    with cluster.inject(faults.ApiError(writes_only=True)):
        cluster.advance(15)
    cluster.advance(70)
    assert [pod.name for pod in cluster.kubernetes().pods] == ["head"]


@on_both
def test_the_ray_cluster_is_read_five_times_before_a_round_is_given_up(kuberay):
    cluster = kuberay(cpu={})
    with cluster.inject(faults.ApiError(503)):
        submit()
        cluster.advance(40)
    cluster.advance(30)
    assert (list(waves(cluster, "autoscaler_error")), waves(cluster)) == ([5, 30], {55: 1})


@launched_by("v2")
@fixed_in((2, 55))
def test_a_launch_whose_own_read_fails_is_repeated_at_once(kuberay):
    cluster = kuberay(cpu={})
    with cluster.inject(faults.ApiError(every=4)):  # a round reads three times before it launches
        submit()
        cluster.advance(6)
    cluster.advance(20)
    assert waves(cluster) == {10: 1}


@launched_by("v2")
@fixed_in((2, 55))
def test_a_termination_whose_own_read_fails_is_repeated_at_once(kuberay):
    cluster = kuberay(cpu={"replicas": 1})
    run_until(cluster, 66)  # it has been drained
    with cluster.inject(faults.ApiError(every=4)):
        cluster.advance(5)
    cluster.advance(20)
    assert waves(cluster, "node_terminated") == {75: 1}


@on_both
def test_a_call_without_an_answer_holds_the_loop_up_for_a_minute(kuberay):
    cluster = kuberay(cpu={})
    with cluster.inject(faults.ApiTimeout(writes_only=True)):
        submit()
        cluster.advance(6)
    cluster.advance(100)
    assert waves(cluster) == {70: 1}


@on_both
def test_a_patch_that_took_effect_without_an_answer_is_not_added_to(kuberay):
    cluster = kuberay({"boot_s": 100}, cpu={})
    with cluster.inject(faults.ApiTimeout(writes_only=True, applied=True)):
        submit(2)
        cluster.advance(6)
    cluster.advance(150)
    assert (launched(cluster), writes(cluster)) == ({"cpu": 2}, [])


@on_both
def test_pods_that_are_not_listed_yet_are_not_asked_for_again(kuberay):
    cluster = kuberay({"boot_s": 60}, cpu={})
    cluster.inject(faults.StalePodList(lag_s=22))
    submit(2)
    cluster.advance(90)
    assert (launched(cluster), len(alive(cluster))) == ({"cpu": 2}, 2)


@on_both
def test_a_deleted_pod_that_is_still_listed_is_not_taken_off_replicas_twice(kuberay):
    cluster = kuberay(cpu={"replicas": 2})
    submit()
    cluster.inject(faults.StalePodList(lag_s=22))
    cluster.advance(150)
    assert (alive(cluster), cluster.kubernetes().group("cpu")["replicas"]) == (["cpu-1"], 1)

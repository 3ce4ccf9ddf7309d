"""What the KubeRay providers write to the RayCluster, and how they read its pods."""

import pytest
import ray

from fakecluster import faults

from .manifests import GPU, tpu_slice
from .support import (
    alive,
    broken_since,
    by_version,
    fixed_in,
    group,
    launched,
    launched_by,
    run_until,
    section,
    submit,
    swallowed,
    waves,
    writes,
)

on_both = launched_by("v1", "v2")


@on_both
def test_demand_raises_replicas_and_idleness_names_the_pods_to_delete(kuberay):
    cluster = kuberay(cpu={})
    submit(2, seconds=20)
    cluster.advance(120)
    assert writes(cluster)[:2] == [
        (5, {"cpu.replicas": 2}),
        (by_version(cluster, 90, 95), {"cpu.replicas": 0, "cpu.delete": ["cpu-1", "cpu-2"]}),
    ]
    assert [pod.name for pod in cluster.kubernetes().pods] == ["head"]


@on_both
def test_a_cluster_at_rest_writes_nothing(kuberay):
    cluster = kuberay(cpu={"minReplicas": 2})
    cluster.advance(300)
    assert (writes(cluster), alive(cluster)) == ([], ["cpu-1", "cpu-2"])


@on_both
def test_each_group_gets_its_own_replicas_in_one_patch(kuberay):
    cluster = kuberay(cpu={"limits": {"cpu": 2}}, gpu=GPU)
    submit(3, CPU=2)
    submit(GPU=1)
    cluster.advance(30)
    assert writes(cluster) == [(5, {"cpu.replicas": 3, "gpu.replicas": 1})]


@on_both
def test_deleted_pods_are_taken_off_the_list_by_the_next_launch(kuberay):
    cluster = kuberay(cpu={"replicas": 1})
    cluster.advance(100)
    submit()
    cluster.advance(10)
    entry = cluster.kubernetes().group("cpu")
    assert (entry["replicas"], entry["scaleStrategy"]) == (1, {"workersToDelete": []})


@on_both
def test_nothing_is_launched_until_the_operator_has_deleted_the_named_pods(kuberay):
    cluster = kuberay(cpu={"replicas": 1}, gpu=GPU)
    with cluster.inject(faults.FailedTermination("cpu")):
        cluster.advance(80)
        submit(GPU=1)
        cluster.advance(40)
        assert cluster.kubernetes().group("gpu")["replicas"] == 0
    cluster.advance(15)
    assert alive(cluster) == ["gpu-1"]


@on_both
def test_a_second_scale_down_waits_for_the_first_and_does_not_overwrite_it(kuberay):
    cluster = kuberay(cpu={"replicas": 2})
    submit(seconds=30)
    with cluster.inject(faults.FailedTermination("cpu")):
        cluster.advance(150)
        assert cluster.kubernetes().group("cpu")["scaleStrategy"] == {"workersToDelete": ["cpu-2"]}
    cluster.advance(15)
    assert [pod.name for pod in cluster.kubernetes().pods] == ["head"]


@on_both
def test_a_pod_that_hangs_in_terminating_counts_as_gone(kuberay):
    cluster = kuberay(cpu={"replicas": 1, "maxReplicas": 1})
    cluster.inject(faults.FailedTermination("cpu", silently=True))
    cluster.advance(80)
    submit()
    cluster.advance(10)
    pods = {pod.name: pod.phase for pod in cluster.kubernetes().pods[1:]}
    assert pods == {"cpu-1": "Terminating", "cpu-2": "Running"}


@on_both
def test_a_pending_pod_counts_as_room_and_is_listed(kuberay):
    cluster = kuberay(cpu={})
    cluster.inject(faults.Stockout("cpu"))
    submit(2)
    cluster.advance(60)
    assert writes(cluster) == [(5, {"cpu.replicas": 2})]
    assert cluster.status().pending_nodes == {"cpu": 2}


@on_both
def test_pods_that_were_added_by_hand_are_adopted_and_leave_when_idle(kuberay):
    cluster = kuberay(cpu={})
    cluster.inject(faults.SetReplicas("cpu", 2))
    submit()
    cluster.advance(100)
    assert (launched(cluster), alive(cluster)) == ({"cpu": 2}, ["cpu-1"])


@on_both
def test_a_launch_counts_from_the_pods_if_replicas_was_lowered_by_hand(kuberay):
    cluster = kuberay(cpu={"replicas": 2})
    submit(2)
    cluster.advance(10)
    cluster.inject(faults.SetReplicas("cpu", 0))
    submit()
    cluster.advance(10)
    assert writes(cluster) == [(15, {"cpu.replicas": 3})]


@launched_by("v2")
@fixed_in((2, 61))
def test_replicas_do_not_go_below_the_minimum_when_a_pod_of_it_is_deleted(kuberay):
    cluster = kuberay(cpu={"minReplicas": 2, "maxReplicas": 2})
    cluster.advance(11)
    cluster.inject(faults.Preempt("cpu-1", notice_s=20))
    cluster.advance(5)
    assert writes(cluster)[0] == (15, {"cpu.delete": ["cpu-1"]})


@launched_by("v1")
@fixed_in((2, 61))
@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
def test_replicas_do_not_go_below_a_minimum_that_the_round_has_not_read(kuberay, monkeypatch):
    cluster = kuberay(cpu={"replicas": 1})
    cluster.expect_autoscaler_error("not callable")
    producer = "ray.autoscaler._private.kuberay.autoscaling_config"
    monkeypatch.setattr(f"{producer}._generate_provider_config", None)
    cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 1}}))
    cluster.advance(66)
    assert writes(cluster)[0] == (65, {"cpu.delete": ["cpu-1"]})


@launched_by("v2")
@fixed_in((2, 60), "pull/65705")
def test_a_launch_that_the_maximum_caps_fails_at_once_and_the_rest_of_it_stands(kuberay):
    cluster = kuberay(cpu={"maxReplicas": 3})
    cluster.inject(faults.Quota("cpu", 0))
    cluster.inject(faults.SetReplicas("cpu", 1))  # so there is room for two more
    submit(3)
    cluster.advance(12)
    assert section(cluster, "Pending") == ["cpu, 2 launching"]
    assert len(section(cluster, "Recent failures")) == 1


@launched_by("v2")
@broken_since((2, 53), fix=(2, 57))
def test_a_pod_that_has_timed_out_is_deleted_before_another_is_asked_for(kuberay):
    timeout = {"RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": 22}
    cluster = kuberay({"autoscaler_env": timeout}, cpu={})
    cluster.inject(faults.Stockout("cpu"))
    submit()
    cluster.advance(42)
    assert writes(cluster)[1] == (35, {"cpu.replicas": 0, "cpu.delete": ["cpu-1"]})


@on_both
def test_a_lost_pod_is_replaced_by_the_operator_alone(kuberay):
    cluster = kuberay({"boot_s": 20}, cpu={"replicas": 1})
    submit()
    run_until(cluster, 31)
    cluster.inject(faults.Crash("cpu-1"))
    cluster.advance(60)
    assert (waves(cluster), writes(cluster)) == ({0: 1, 31: 1}, [])


@launched_by(
    pytest.param("v1", marks=fixed_in((2, 59), "pull/65592")),
    pytest.param("v2", marks=fixed_in((2, 57))),
)
def test_a_pod_whose_ray_restarts_in_place_is_kept(kuberay):
    cluster = kuberay(cpu={"replicas": 1, "restart": "Always"})
    submit()
    cluster.advance(32)
    cluster.inject(faults.Crash("cpu-1", keep_instance=True))
    cluster.advance(100)
    assert (writes(cluster), alive(cluster)) == ([], ["cpu-1"])
    assert cluster.kubernetes().pod("cpu-1").restarts == 1


@launched_by("v1")
@fixed_in((2, 59), "pull/65592")
def test_a_pod_that_waits_to_restart_is_pending_and_counts_as_room(kuberay):
    cluster = kuberay(cpu={"replicas": 1, "restart": "Always"})
    submit()
    for _ in range(4):  # the fourth wait is 40 s
        cluster.wait_until(cluster.nodes)
        cluster.inject(faults.Crash("cpu-1", keep_instance=True))
    cluster.advance(60)
    assert (launched(cluster), alive(cluster)) == ({"cpu": 1}, ["cpu-1"])


@launched_by("v2")
@fixed_in((2, 59), "issues/65416")
def test_a_pod_on_which_two_raylets_have_died_is_deleted_once(kuberay):
    cluster = kuberay(cpu={"replicas": 2, "restart": "Always"})
    cluster.expect_autoscaler_error()
    cluster.advance(11)
    for _ in range(2):
        cluster.inject(faults.Crash("cpu-1", keep_instance=True))
    cluster.advance(20)
    assert writes(cluster)[0] == (15, {"cpu.replicas": 1, "cpu.delete": ["cpu-1"]})
    assert swallowed(cluster) == set()


@on_both
def test_a_whole_replica_of_several_hosts_serves_a_group(kuberay):
    cluster = kuberay(tpu=tpu_slice())
    ready = group("STRICT_SPREAD", {"TPU": 4}, {"TPU": 4}).ready()
    ray.get(ready, timeout=10)
    # v1 writes the number of hosts, and so gets twice as many.
    assert writes(cluster) == [(5, {"tpu.replicas": by_version(cluster, 2, 1)})]


@on_both
def test_an_idle_slice_is_deleted_whole(kuberay):
    cluster = kuberay(tpu=tpu_slice(replicas=1))
    cluster.advance(75)
    assert writes(cluster)[0][1]["tpu.delete"] == ["tpu-1", "tpu-2"]


@launched_by("v1")
def test_an_idle_host_takes_the_rest_of_its_slice_with_it(kuberay):
    cluster = kuberay(tpu=tpu_slice(replicas=1))
    submit(TPU=4)
    cluster.advance(70)
    assert writes(cluster)[0][1]["tpu.delete"] == ["tpu-1", "tpu-2"]


@launched_by("v2")
def test_a_second_replica_is_counted_in_hosts_and_written_in_replicas(kuberay):
    cluster = kuberay(rack={"numOfHosts": 3, "minReplicas": 1})
    submit(6)
    cluster.advance(20)
    assert (writes(cluster), len(alive(cluster))) == ([(5, {"rack.replicas": 2})], 6)


@on_both
def test_a_replica_that_a_quota_keeps_incomplete_comes_when_it_is_lifted(kuberay):
    cluster = kuberay({"boot_s": 20}, rack={"numOfHosts": 4, "maxReplicas": 1})
    with cluster.inject(faults.Quota("rack", 3)):
        ready = group("STRICT_SPREAD", 1, 1, 1, 1).ready()
        cluster.advance(40)
        assert (alive(cluster), cluster.kubernetes().group("rack")["replicas"]) == ([], 1)
    ray.get(ready, timeout=30)
    assert len(alive(cluster)) == 4

"""Ray's KubeRay providers and the simulated operator, together."""

import time

import pytest
import ray
from ray.util.placement_group import placement_group

from fakecluster import Pool, faults
from fakecluster.errors import Deadlock

pytestmark = pytest.mark.fakecluster(autoscaler=["v1", "v2"])
GPU = {"limits": {"cpu": 1, "nvidia.com/gpu": 1}}
SLICE = {
    "numOfHosts": 2,
    "limits": {"cpu": 1, "google.com/tpu": 4},
    "selector": {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v4-podslice",
        "cloud.google.com/gke-tpu-topology": "2x2x2",
    },
}


@ray.remote
def work(seconds=0):
    time.sleep(seconds)


def names(cluster, pool=None):
    return [node.name for node in cluster.nodes(pool)]


def times(cluster, kind):
    return [round(event.time_s) for event in cluster.events(kind)]


def test_a_group_scales_to_its_maximum_and_back_to_its_minimum(start):
    cluster = start(cpu={"minReplicas": 1, "maxReplicas": 3})
    ray.get([work.remote(100) for _ in range(5)])
    assert times(cluster, "node_alive") == [0, 60, 65, 65]
    cluster.advance(200)
    assert len(cluster.nodes()) == 1
    assert len(cluster.events("launch_requested")) == 3


def test_replicas_start_without_demand_and_leave_when_idle(start):
    cluster = start(cpu={"replicas": 3})
    assert times(cluster, "launch_requested") == [0, 0, 0]
    cluster.advance(60)
    assert len(cluster.nodes()) == 3
    cluster.advance(600)
    assert len(cluster.events("node_terminated")) == len(cluster.events("launch_requested")) == 3


def test_only_the_pods_that_the_autoscaler_names_are_deleted(start):
    cluster = start(cpu={"replicas": 3})
    work.remote(1000)
    cluster.advance(60)
    (busy,) = [node.name for node in cluster.nodes() if not node.idle]
    cluster.advance(600)
    assert names(cluster) == [busy]


def test_only_v2_reads_a_groups_own_idle_timeout(start):
    cluster = start(brief={"replicas": 1}, patient={"replicas": 1, "idleTimeoutSeconds": 900})
    cluster.advance(600)
    assert names(cluster) == {"v1": [], "v2": ["patient-1"]}[cluster.autoscaler]
    cluster.advance(600)
    assert names(cluster) == []


def test_a_suspended_group_gets_no_pods_and_a_wait_for_it_fails(start):
    cluster = start(cpu={"minReplicas": 1, "suspend": True})
    with pytest.raises(Deadlock, match="is suspended"):
        ray.get(work.remote())
    assert cluster.events("launch_requested") == []


@pytest.mark.parametrize("settings", [{}, {"autoscaler": None}], ids=["scaling", "fixed"])
def test_only_the_first_host_of_a_slice_is_its_head(start, settings):
    cluster = start(settings, tpu={**SLICE, "minReplicas": 2})
    cluster.advance(60)
    assert [node.resources.get("TPU-v4-16-head", 0) for node in cluster.nodes()] == [1, 0, 1, 0]
    assert ray.cluster_resources()["TPU"] == 16


def test_a_replica_that_loses_a_host_is_replaced_whole(start):
    cluster = start(tpu={**SLICE, "minReplicas": 2})
    cluster.advance(61)
    cluster.inject(faults.Crash("tpu-2"))
    assert names(cluster) == ["tpu-3", "tpu-4"]
    cluster.advance(60)
    assert names(cluster) == ["tpu-3", "tpu-4", "tpu-5", "tpu-6"]


def test_v2_asks_for_replicas_and_v1_for_one_replica_a_host(start):
    cluster = start(tpu=SLICE)
    group = placement_group([{"TPU": 4}] * 2)
    assert group.wait(100)
    assert len(cluster.nodes()) == {"v1": 4, "v2": 2}[cluster.autoscaler]


def test_v2_removes_an_idle_slice_and_v1_keeps_replacing_it(start):
    cluster = start(tpu={**SLICE, "replicas": 1})
    cluster.advance(200)
    assert names(cluster) == {"v1": ["tpu-3", "tpu-4"], "v2": []}[cluster.autoscaler]


def test_v2_rounds_part_of_a_replica_down_to_nothing(start):
    cluster = start(tpu=SLICE)
    work.options(resources={"TPU": 4}).remote(1000)
    cluster.advance(100)
    assert len(cluster.nodes()) == {"v1": 2, "v2": 0}[cluster.autoscaler]
    assert ("part of a replica" in str(cluster.explain())) == (cluster.autoscaler == "v2")


@pytest.mark.parametrize("keep_instance", [False, True])
def test_the_operator_replaces_a_crashed_pod_while_the_autoscaler_is_down(start, keep_instance):
    cluster = start(cpu={"replicas": 1, "restart": "Never" if keep_instance else "Always"})
    cluster.advance(61)
    cluster.inject(faults.AutoscalerRestart(down_s=1000))
    cluster.inject(faults.Crash("cpu-1", keep_instance))
    cluster.advance(60)
    assert names(cluster) == ["cpu-2"]
    assert times(cluster, "node_terminated") == [61]


@pytest.mark.parametrize(
    ("fault", "event"),
    [(faults.Stockout("cpu"), "launch_failed"), (faults.LostLaunch("cpu"), "launch_lost")],
    ids=["stockout", "lost"],
)
def test_a_pod_without_a_machine_is_pending_until_there_is_one(start, fault, event):
    cluster = start(cpu={})
    with cluster.inject(fault):
        ref = work.remote()
        cluster.advance(252)
        assert cluster.metric("autoscaler_pending_nodes", NodeType="cpu") == 1
        assert (times(cluster, event), times(cluster, "launch_requested")) == ([5], [])
        assert 'pods of group "cpu" are Pending' in cluster.explain().pending[0].cause.text
    ray.get(ref)
    assert (names(cluster), round(cluster.now)) == (["cpu-1"], 312)


def test_a_quota_leaves_pods_uncreated_and_holds_up_later_groups(start):
    cluster = start(cpu={"resources": {"CPU": "2"}}, gpu=GPU)
    with cluster.inject(faults.Quota("cpu", 1)):
        for _ in range(3):
            work.options(num_cpus=2).remote(1000)
        work.options(num_gpus=1).remote(1000)
        cluster.advance(100)
        assert names(cluster) == ["cpu-1"]
        assert "QuotaExceeded" in cluster.events("launch_failed")[0].detail
        quota, behind = (demand.cause.text for demand in cluster.explain().pending)
        assert "QuotaExceeded" in quota and 'an error in group "cpu"' in behind
    cluster.advance(61)
    assert names(cluster) == ["cpu-1", "cpu-2", "cpu-3", "gpu-1"]


@pytest.mark.parametrize("silently", [False, True])
def test_a_pod_that_cannot_be_deleted_goes_when_it_can(start, silently):
    cluster = start(cpu={"replicas": 1})
    with cluster.inject(faults.FailedTermination("cpu", silently)):
        cluster.advance(200)
        assert len(cluster.events("termination_failed")) == 1
        assert cluster.events("node_terminated") == []
    cluster.advance(200)
    assert times(cluster, "node_terminated") == [200]
    assert times(cluster, "launch_requested") == [0]


@pytest.mark.parametrize(
    "fault", [faults.Stockout(), faults.Quota(None, 0), faults.NeverJoins()], ids=repr
)
def test_a_wait_for_a_pod_that_never_comes_fails(start, fault):
    start({"update_interval_s": 120}, cpu={}).inject(fault)  # v2 retries for hours
    with pytest.raises(Deadlock):
        ray.get(work.remote())


def test_a_config_change_edits_the_ray_cluster_and_keeps_its_replicas(start):
    cluster = start(cpu={"maxReplicas": 1})
    for _ in range(3):
        work.remote(10_000)
    cluster.advance(100)
    new_group = Pool("extra", cpus=0, resources={"disk": 2}, min_workers=1)
    cluster.inject(faults.ConfigChange({"cpu": {"max_workers": 2}, "extra": new_group}))
    cluster.advance(100)
    assert sorted(names(cluster)) == ["cpu-1", "cpu-2", "extra-1"]
    assert ray.cluster_resources()["disk"] == 2


def test_replicas_set_by_hand_add_pods_but_remove_none(start):
    cluster = start({"idle_timeout_s": 1000}, cpu={})
    cluster.inject(faults.SetReplicas("cpu", 9))
    cluster.advance(60)
    assert len(cluster.nodes()) == 4
    cluster.inject(faults.SetReplicas("cpu", 0))
    cluster.advance(60)
    assert len(cluster.nodes()) == 4


def test_replicas_cannot_be_set_without_kuberay(fake_cluster_factory):
    with pytest.raises(ValueError, match="needs a KubeRay cluster"):
        fake_cluster_factory([Pool("cpu")]).inject(faults.SetReplicas("cpu", 0))


def test_no_kubernetes_client_is_built_and_no_secret_read(start, monkeypatch):
    from ray.autoscaler._private.kuberay import node_provider

    calls = []
    client = node_provider.KubernetesHttpApiClient
    monkeypatch.setattr(client, "__init__", lambda *_, **__: calls.append("client"))
    monkeypatch.setattr(node_provider, "load_k8s_secrets", lambda: calls.append("secrets"))
    cluster = start(cpu={})
    cluster.inject(faults.AutoscalerRestart())
    ray.get(work.remote())
    assert calls == []

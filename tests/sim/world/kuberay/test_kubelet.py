"""What happens to a pod that has its machine: restarts, resizes, and the view of both."""

import json
import time

import pytest
import ray

from fakecluster import Pool, UnknownName, faults
from fakecluster.rayside.versions import release

from ....autoscaler.manifests import SMALL, may_grow

pytestmark = pytest.mark.filterwarnings("ignore:.*cluster-0.json")
resizing = pytest.mark.skipif(release() < (2, 56), reason="new in Ray 2.56")
V2 = {"autoscaler": "v2"}


@ray.remote
def work(seconds=0):
    time.sleep(seconds)


def times(cluster, kind):
    return [round(event.time_s) for event in cluster.events(kind)]


@pytest.fixture
def unattended(start):
    """A pod that has run since 60 s, with no autoscaler to act on it."""

    def run(**parts):
        cluster = start(cpu={"minReplicas": 1, **parts.pop("cpu", {})}, **parts)
        cluster.advance(61)
        cluster.inject(faults.AutoscalerRestart(down_s=10_000))
        return cluster

    return run


@pytest.mark.parametrize("policy", ["", "Always", "OnFailure"])
def test_a_container_restarts_at_once_and_then_ever_later(unattended, policy):
    cluster = unattended(cpu={"restart": policy})
    for _ in range(4):
        cluster.inject(faults.Crash("cpu-1", keep_instance=True))
        cluster.wait_until(cluster.nodes)
    cluster.advance(700)
    cluster.inject(faults.Crash("cpu-1", keep_instance=True))
    assert times(cluster, "node_alive")[2:] == [61, 71, 91, 131, 831]
    assert (cluster.kubernetes().pod("cpu-1").restarts, times(cluster, "launch_requested")) == (
        5,
        [0],
    )


def test_naming_v2_in_the_options_means_that_no_container_restarts(unattended):
    cluster = unattended(spec={"autoscalerOptions": {"version": "v2"}})
    cluster.inject(faults.Crash("cpu-1", keep_instance=True))
    assert [pod.name for pod in cluster.kubernetes().pods] == ["head", "cpu-2"]


@pytest.mark.parametrize(("policy", "back"), [("Always", "cpu-1"), ("Never", "cpu-2")])
def test_the_liveness_probe_ends_a_container_whose_raylet_has_left(unattended, policy, back):
    cluster = unattended(cpu={"restart": policy})
    gcs = ray._raylet.GcsClient(address=cluster.address)
    gcs.drain_nodes([bytes.fromhex(cluster.nodes()[0].id)])
    cluster.advance(599)
    assert (cluster.nodes(), cluster.kubernetes().pod("cpu-1").phase) == ([], "Running")
    cluster.advance(62)
    assert [node.name for node in cluster.nodes()] == [back]


def test_a_quota_makes_a_replica_churn_and_starves_later_groups(start):
    cluster = start(rack={"numOfHosts": 4}, cpu={})
    with cluster.inject(faults.Quota("rack", 3)):
        cluster.inject(faults.AutoscalerRestart(down_s=100))
        cluster.inject(faults.SetReplicas("rack", 1))
        cluster.inject(faults.SetReplicas("cpu", 1))
        cluster.advance(5)
        assert times(cluster, "launch_failed")[-2:] == [2, 4]
        assert [pod.group for pod in cluster.kubernetes().pods[1:]] == ["rack"] * 3
    assert [pod.group for pod in cluster.kubernetes().pods[1:]] == ["rack"] * 4 + ["cpu"]


def test_the_view_is_a_copy(start):
    cluster = start(cpu={"replicas": 1})
    cluster.kubernetes().group("cpu")["replicas"] = 3
    view = cluster.kubernetes()
    assert (view.group("cpu")["replicas"], view.pod("cpu-1").phase) == (1, "Pending")
    with pytest.raises(UnknownName, match="cpu-1"):
        view.pod("cpu-7")


def test_there_is_no_view_and_no_fault_of_kubernetes_without_it(fake_cluster_factory):
    cluster = fake_cluster_factory([Pool("cpu")])
    with pytest.raises(ValueError, match="needs a KubeRay cluster"):
        cluster.kubernetes()
    with pytest.raises(ValueError, match="ApiError needs a KubeRay cluster"):
        cluster.inject(faults.ApiError())


def test_a_fault_of_resizing_is_refused_where_no_pod_may_grow(start):
    with pytest.raises(ValueError, match=r"ray\.io/ippr"):
        start(cpu={}).inject(faults.StuckResize())


@resizing
def test_explain_says_that_a_pod_is_growing_and_why_it_has_not(start):
    small = {**SMALL, "minReplicas": 1, "maxReplicas": 1}
    cluster = start(V2, annotations=may_grow("small"), small=small)
    cluster.inject(faults.StuckResize())
    work.options(num_cpus=3).remote()
    assert cluster.explain().pending[0].cause.code == "booting"
    cluster.advance(61)
    assert cluster.explain().pending[0].cause.code == "resizing"
    cluster.advance(100)
    cause = cluster.explain().pending[0].cause
    assert (cause.code, "small-1 stays small, since its resize failed" in cause.text) == (
        "pool_max",
        True,
    )


@resizing
@pytest.mark.parametrize(
    ("fault", "cpus"), [(faults.DeferredResize(), 4), (faults.InfeasibleResize(), 1)], ids=repr
)
def test_only_a_deferred_resize_goes_ahead_when_there_is_room(start, fault, cpus):
    cluster = start(V2, annotations=may_grow("small"), small={**SMALL, "minReplicas": 1})
    cluster.advance(61)
    with cluster.inject(fault):
        work.options(num_cpus=3).remote()
        cluster.wait_until(lambda: cluster.events("resize_held_up"))
        assert cluster.kubernetes().pod("small-1").resize in repr(fault)
    assert cluster.kubernetes().pod("small-1").cpus == cpus


@resizing
def test_run_measures_a_pod_at_each_size_and_has_no_price_for_one_that_grew(
    manifest, cli, tmp_path
):
    small = {**SMALL, "minReplicas": 1, "maxReplicas": 1}
    path = manifest(annotations=may_grow("small"), small=small)
    (tmp_path / "work.yaml").write_text("jobs: [{name: a, duration: 130s, resources: {CPU: 4}}]")
    words = ("run", str(path), str(tmp_path / "work.yaml"), "--boot", "60", "--price", "small=1")
    summary = json.loads(cli(*words, "--json").stdout)
    waited_s = summary["mean_wait_s"]
    assert summary["utilization"]["CPU"] == pytest.approx(4 * 130 / (waited_s + 4 * 130))
    assert "no price" in cli(*words, "--expect", "cost<100", exits=1).output.lower()


@resizing
def test_check_passes_a_group_that_may_grow(manifest, cli):
    path = manifest(annotations=may_grow("small"), small={**SMALL, "minReplicas": 1})
    assert cli("check", str(path)).exit_code == 0


@pytest.mark.parametrize(
    ("annotations", "fields", "cause"),
    [
        ({"ray.io/ippr": "{groups"}, {}, "Ray cannot read ray.io/ippr"),
        ({"ray.io/ippr": '{"groups": {"small": {}}}'}, {}, "it lacks 'resize-timeout'"),
        (may_grow("small", cpus="many"), {}, "not a Kubernetes quantity"),
        (may_grow("small"), {"rayStartParams": {"num-cpus": "1"}}, "rayStartParams set num-cpus"),
        (may_grow("small"), {"requests": {"cpu": 1}}, "requests no memory"),
    ],
)
def test_check_names_what_makes_every_round_fail(manifest, cli, annotations, fields, cause):
    path = manifest(annotations=annotations, small={**SMALL, **fields})
    assert cause in cli("check", path, exits=1).output


@pytest.mark.skipif(release() < (2, 60), reason="new in Ray 2.60")
def test_a_workload_counts_as_a_driver_until_it_ends(manifest, cli, tmp_path):
    path = manifest(spec={"idleTerminationOptions": {"timeoutSeconds": 20}}, cpu={})
    (tmp_path / "work.yaml").write_text("jobs: [{name: a, duration: 10m}]")
    summary = json.loads(cli("run", str(path), str(tmp_path / "work.yaml"), "--json").stdout)
    assert (summary["finished_jobs"], summary["node_seconds"]["cpu"]) == (1, 685)


@pytest.mark.skipif(release() < (2, 60), reason="new in Ray 2.60")
def test_no_driver_can_join_a_suspended_cluster(start):
    cluster = start(V2, spec={"idleTerminationOptions": {"timeoutSeconds": 20}}, cpu={})
    ray.shutdown()
    cluster.advance(60)
    with pytest.raises(ConnectionError, match="no driver was attached"):
        ray.init(address=cluster.address)

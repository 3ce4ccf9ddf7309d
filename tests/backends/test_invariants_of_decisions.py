"""Each invariant on what the autoscaler asks for, broken on purpose."""

import time

import pytest
import ray

from fakecluster import FakeCluster, InvariantViolation, Pool, faults
from fakecluster.rayside.versions import release

from ..autoscaler.manifests import SMALL, may_grow, write_manifest

pytestmark = pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
V1 = "ray.autoscaler._private"
GROUP = "/spec/workerGroupSpecs/0"


@ray.remote
def work(seconds=1000):
    time.sleep(seconds)


def rule_broken(play, **settings):
    with pytest.raises(InvariantViolation) as caught:  # noqa: SIM117
        with FakeCluster(**{"invariants": "strict", **settings}) as cluster:
            play(cluster)
    assert caught.value.at_fault == "ray"
    return caught.value.rule


def one_task(cluster):
    work.remote()
    cluster.advance(100)


def replace(path, value):
    return [{"op": "replace", "path": path, "value": value}]


@pytest.mark.parametrize(
    ("rule", "patch"),
    [
        ("replicas_within_maximum", replace(f"{GROUP}/replicas", 5)),
        ("replicas_within_minimum", replace(f"{GROUP}/replicas", 0)),
        ("deletes_own_pods", replace(f"{GROUP}/scaleStrategy", {"workersToDelete": ["head"]})),
        ("ended_once", replace(f"{GROUP}/scaleStrategy", {"workersToDelete": ["cpu-1"] * 2})),
        ("writes_are_valid", replace("/spec/workerGroupSpecs/7/replicas", 1)),
    ],
)
def test_a_wrong_write_to_the_ray_cluster_is_caught(monkeypatch, tmp_path, rule, patch):
    provider = f"{V1}.kuberay.node_provider.KubeRayNodeProvider"
    monkeypatch.setattr(f"{provider}._scale_request_to_patch_payload", lambda *_: patch)

    def play(cluster):
        work.remote(), work.remote()
        cluster.advance(6)

    config = write_manifest(tmp_path / "ray.json", cpu={"minReplicas": 1})
    assert rule_broken(play, config=config, autoscaler="v1") == rule


@pytest.mark.skipif(release() < (2, 56), reason="new in Ray 2.56")
def test_a_resize_past_the_maximum_is_caught(monkeypatch, tmp_path):
    monkeypatch.setattr("ray.autoscaler.v2.schema.IPPRStatus.max_cpu", lambda _: 9.0)
    small = {**SMALL, "minReplicas": 1}
    config = write_manifest(tmp_path / "ray.json", may_grow("small"), small=small)

    def play(cluster):
        work.options(num_cpus=3).remote()
        cluster.advance(70)

    assert rule_broken(play, config=config, autoscaler="v2") == "resizes_within_bounds"


def test_a_machine_that_is_ended_twice_is_caught(monkeypatch):
    def twice(provider, names):
        for name in names * 2:
            provider.terminate_node(name)

    monkeypatch.setattr("ray.autoscaler.node_provider.NodeProvider.terminate_nodes", twice)

    def play(cluster):
        ray.get(work.remote(1))
        cluster.advance(400)

    assert rule_broken(play, pools=[Pool("cpu")], autoscaler="v1") == "ended_once"


@pytest.mark.parametrize(("rule", "count"), [("launch_is_needed", 4), ("launch_is_prompt", 0)])
def test_too_many_launches_and_none_are_caught_only_if_strict(monkeypatch, rule, count):
    def plan(_, nodes, *__, **___):
        return ({"cpu": count} if len(nodes) == 1 and count else {}), []

    scheduler = f"{V1}.resource_demand_scheduler.ResourceDemandScheduler"
    monkeypatch.setattr(f"{scheduler}.get_nodes_to_launch", plan)
    settings = {"pools": [Pool("cpu")], "autoscaler": "v1"}
    assert rule_broken(one_task, **settings) == rule
    with FakeCluster(**settings) as cluster:
        one_task(cluster)


def test_a_refusal_that_is_overlooked_is_caught(monkeypatch):
    adapter = "ray.autoscaler.v2.instance_manager.node_provider.NodeProviderAdapter"
    monkeypatch.setattr(f"{adapter}.poll_errors", lambda _: [])

    def play(cluster):
        cluster.inject(faults.Stockout())
        one_task(cluster)

    assert rule_broken(play, pools=[Pool("cpu")], autoscaler="v2") == "launch_is_answered"


def test_keeping_to_a_pool_that_refuses_is_caught():
    def play(cluster):
        cluster.inject(faults.Stockout("a"))
        one_task(cluster)

    assert rule_broken(play, pools=[Pool("a"), Pool("b")], autoscaler="v2") == "equal_pool_is_tried"


def test_a_stop_that_is_counted_in_every_round_is_caught(monkeypatch):
    reporter = "ray.autoscaler.v2.metrics_reporter.AutoscalerMetricsReporter"
    monkeypatch.setattr(
        f"{reporter}.report_resources", lambda self, *_: self._prom_metrics.stopped_nodes.inc()
    )
    settings = {"pools": [Pool("cpu")], "autoscaler": "v2"}
    assert rule_broken(lambda cluster: cluster.advance(60), **settings) == "stops_counted_once"


def test_another_word_than_strict_is_refused():
    with pytest.raises(ValueError, match='True, False or "strict"'):
        FakeCluster(invariants="all")

"""Whatever a user can read is the same whether or not quiet ticks are left out."""

import logging
import random
import re
import time
import urllib.request

import pytest
import ray
from ray.experimental.internal_kv import _internal_kv_get

from fakecluster import FakeCluster, Pool, faults

POOLS = [Pool("cpu", cpus=2, min_workers=1, max_workers=3), Pool("gpu", gpus=1, boot_s=70)]
SHAPES = [{}, {"num_cpus": 2}, {"num_gpus": 1}, {"resources": {"licence": 1}}]
FAULTS = [
    faults.Stockout("gpu"),
    faults.LostLaunch("cpu"),
    faults.NeverJoins("gpu"),
    faults.FailedTermination(),
    faults.AutoscalerRestart(30),
    faults.StaleReports(20),
    faults.ConfigChange({"cpu": {"min_workers": 0}}),
    faults.PreemptionRate(None, 30, notice_s=10),
]
RAY_CLUSTER = """
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: quiet}
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template: {spec: {containers: [{name: head, resources: {limits: {cpu: 2, memory: 8Gi}}}]}}
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 1
      maxReplicas: 3
      template: {spec: {containers: [{name: ray, resources: {limits: {cpu: 2, memory: 8Gi}}}]}}
    - groupName: gpu
      maxReplicas: 2
      rayStartParams: {num-gpus: "1"}
      template: {spec: {containers: [{name: ray, resources: {limits: {cpu: 1, memory: 8Gi}}}]}}
"""
ROUNDS = "autoscaler_update_time_seconds_count"


@ray.remote(max_retries=-1)
def work(seconds):
    time.sleep(seconds)


def all_that_can_be_read(cluster):
    scraped = urllib.request.urlopen(cluster.metrics_url).read().decode()
    return {
        "scraped": re.sub(r"(?m)^.*_created.*\n", "", scraped),  # Prometheus's own real time
        "status": cluster.status(),
        "verbose": cluster.status(verbose=True).text,
        "report": _internal_kv_get("__autoscaling_status"),
        "error": _internal_kv_get("__autoscaling_error"),
        "nodes": cluster.nodes(),
        "explanation": str(cluster.explain()),
        "events": [str(event) for event in cluster.events()],
    }


def readings(seed, capsys, caplog, **settings):
    dice = random.Random(seed)
    caplog.clear()
    with FakeCluster(**settings, update_interval_s=15) as cluster:
        cluster.expect_autoscaler_error()
        for fault in dice.sample(FAULTS, 4):
            with cluster.inject(fault):
                refs = [work.options(**dice.choice(SHAPES)).remote(100) for _ in range(3)]
                for _ in range(3):
                    cluster.advance(dice.choice([1, 15, dice.uniform(20, 300)]))
                    yield all_that_can_be_read(cluster)
                if (nodes := cluster.nodes()) and dice.random() < 0.5:
                    cluster.inject(faults.Crash(dice.choice(nodes).name, dice.random() < 0.5))
            for ref in refs:
                ray.cancel(ref)
            yield all_that_can_be_read(cluster)
        cluster.advance(700)
        yield all_that_can_be_read(cluster)
    yield {"printed": tuple(capsys.readouterr()), "logged": list(caplog.messages)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("platform", ["launcher", "kuberay"])
@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_every_reading_equals_that_of_an_exact_run(
    autoscaler, platform, seed, tmp_path, capsys, caplog
):
    caplog.set_level(logging.WARNING)
    source = {"pools": POOLS}
    if platform == "kuberay":
        source = {"config": tmp_path / "cluster.yaml"}
        source["config"].write_text(RAY_CLUSTER)
    skipping, exact = (
        list(readings(seed, capsys, caplog, autoscaler=autoscaler, exact=exact, **source))
        for exact in (False, True)
    )
    for found, wanted in zip(skipping, exact, strict=True):
        for name in wanted:
            assert found[name] == wanted[name], name
    assert any("node alive" in line for line in exact[-2]["events"][1:])


def comings_and_goings(seed, exact, **source):
    """Work on few nodes, which end faster than the GCS lists them. Mostly there is no fault."""
    dice, held = random.Random(seed), []
    settings = {"system_config": {"maximum_gcs_dead_node_cached_count": 3}, "idle_timeout_s": 45}
    with FakeCluster(**source, **settings, update_interval_s=15, exact=exact) as cluster:
        for step in range(24):
            for _ in range(dice.choice([1, 1, 1, 5])):
                held.append(work.options(**dice.choice(SHAPES[:3])).remote(dice.uniform(5, 60)))
            if step % 8 == 5:
                cluster.inject(faults.Crash(dice.choice(cluster.nodes()).name, step > 8))
            if step == 18:
                with cluster.inject(faults.StaleReports(20)):
                    cluster.advance(60)
            cluster.advance(dice.choice([20, 40, 200]))
            yield all_that_can_be_read(cluster) if step % 4 == 3 else None


@pytest.mark.parametrize("platform", ["launcher", "kuberay"])
def test_v2_reads_the_same_while_work_and_nodes_come_and_go(platform, tmp_path):
    (config := tmp_path / "cluster.yaml").write_text(RAY_CLUSTER)
    source = {"config": config} if platform == "kuberay" else {"pools": POOLS}
    skipping, exact = (list(comings_and_goings(1, exact, **source)) for exact in (False, True))
    assert skipping == exact
    assert sum("node dead" in line for line in exact[-1]["events"]) > 6


def test_v2_has_no_tick_for_work_that_finds_room_at_once():
    with FakeCluster([Pool("cpu", min_workers=1, max_workers=1)], idle_timeout_s=9000) as cluster:
        cluster.advance(60)
        autoscaler = cluster._cluster.session.autoscaler
        before = autoscaler.ticks
        for _ in range(10):
            ray.get(work.remote(30))
            cluster.advance(30)
        assert autoscaler.ticks - before <= 1


@pytest.mark.parametrize("autoscaler", ["v1", None])
def test_v1_counts_a_round_for_each_interval_however_often_it_is_read(autoscaler):
    with FakeCluster([Pool("cpu")], autoscaler=autoscaler) as cluster:
        assert [cluster.metric(ROUNDS) for _ in range(3)] == [1, 1, 1]
        cluster.advance(602)
        assert [cluster.metric(ROUNDS) for _ in range(3)] == [121, 121, 121]

"""Leaving out quiet ticks changes nothing on KubeRay."""

import random
import time

import pytest
import ray

from fakecluster import FakeCluster, faults

GROUPS = {
    "cpu": {"replicas": 1, "maxReplicas": 3, "idleTimeoutSeconds": 25},
    "pair": {"numOfHosts": 2, "maxReplicas": 2, "limits": {"cpu": 1, "google.com/tpu": 1}},
    "paused": {"suspend": True, "limits": {"cpu": 1, "nvidia.com/gpu": 1}},
}
SHAPES = [{}, {}, {"resources": {"TPU": 1}}, {"resources": {"TPU": 1}}, {"num_gpus": 1}]
FAULTS = [
    faults.Stockout(),
    faults.LostLaunch("cpu"),
    faults.Quota(None, 2),
    faults.NeverJoins("cpu"),
    faults.FailedTermination(),
    faults.FailedTermination(silently=True),
    faults.AutoscalerRestart(30),
    faults.SetReplicas("cpu", 0),
    faults.ApiError(every=5),
    faults.ApiTimeout(writes_only=True, applied=True),
    faults.StalePodList(25),
    faults.SetReplicas("pair", 2),
    faults.ConfigChange({"cpu": {"max_workers": 1}}),
    faults.PreemptionRate(None, 30, notice_s=10),
]


@ray.remote(max_retries=-1)
def work(seconds):
    time.sleep(seconds)


def history(config, autoscaler, seed, exact):
    dice = random.Random(seed)
    settings = {"update_interval_s": 15, "autoscaler": autoscaler, "exact": exact}
    settings["invariants"] = False  # Ray miscounts under stale lists, and once after a restart
    with FakeCluster(config=config, **settings) as cluster:
        cluster.expect_autoscaler_error()
        for fault in dice.sample(FAULTS, 6):
            with cluster.inject(fault):
                shape = dice.choice(SHAPES)
                refs = [work.options(**shape).remote(40) for _ in range(dice.randint(1, 4))]
                cluster.advance(dice.uniform(30, 400))
                if (nodes := cluster.nodes()) and dice.random() < 0.5:
                    cluster.inject(faults.Crash(dice.choice(nodes).name, dice.random() < 0.5))
            for ref in refs:
                ray.cancel(ref)
        cluster.advance(700)
        return [str(event) for event in cluster.events()]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_a_run_has_the_same_events_with_every_tick(manifest, autoscaler, seed):
    config = manifest(**GROUPS)
    skipping = history(config, autoscaler, seed, exact=False)
    assert skipping == history(config, autoscaler, seed, exact=True)
    assert any("node terminated" in line for line in skipping)

"""On a busy cluster, v2 does and says the same with our short cuts as without."""

import random
import time

import pytest
import ray
from ray.autoscaler.sdk import request_resources
from ray.autoscaler.v2.instance_manager.reconciler import Reconciler
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.util.placement_group import placement_group

from fakecluster import FakeCluster, Pool, faults
from fakecluster.rayside.autoscaler.provider import SimulatedProvider

SHAPES = [
    {},
    {"num_cpus": 3},
    {"num_cpus": 0.5, "memory": 2**30},
    {"num_gpus": 1},
    {"label_selector": {"zone": "b"}},
    {"resources": {"licence": 1}},
]
FAULTS = [
    faults.Stockout(),
    faults.Stockout("small"),
    faults.Quota(None, 6),
    faults.LostLaunch("big"),
    faults.NeverJoins("small"),
    faults.AutoscalerRestart(20),
    faults.ConfigChange({"small": {"max_workers": 2}}),
    faults.ConfigChange({"big": {"min_workers": 3}}),
    faults.PreemptionRate(None, 30, notice_s=10),
]


@ray.remote(max_retries=-1)
def work(seconds):
    time.sleep(seconds)


def verdict(cluster):
    """What v2 last told the GCS."""
    answer = ray._raylet.GcsClient(address=cluster.address).get_cluster_status()
    state = GetClusterStatusReply.FromString(answer).autoscaling_state
    infeasible = (sorted(r.resources_bundle.items()) for r in state.infeasible_resource_requests)
    failed = [
        (f.ray_node_type_name, f.start_ts, f.failed_ts) for f in state.failed_instance_requests
    ]
    return list(infeasible), failed


def history(seed, exact):
    dice, verdicts, held = random.Random(seed), [], []
    pools = [
        Pool("small", cpus=2, memory=2**32, max_workers=7, boot_s=50),
        Pool("big", cpus=4, max_workers=5, boot_s=90, labels={"zone": "b"}),
        Pool("gpu", cpus=2, gpus=1, max_workers=2, boot_s=20),
    ]
    retention = {"RAY_AUTOSCALER_RECONCILE_TERMINATED_INSTANCE_GC_RETENTION_S": 100}
    kept_s = retention if hasattr(Reconciler, "_gc_terminated_instances") else {}
    settings = {"update_interval_s": 15, "idle_timeout_s": 60, "upscaling_speed": 5}
    with FakeCluster(pools, autoscaler_env=kept_s, exact=exact, **settings) as cluster:
        cluster.expect_autoscaler_error()
        for fault in dice.sample(FAULTS, 3):
            with cluster.inject(fault):
                for shape in dice.sample(SHAPES, 2):
                    count, seconds = dice.choice([2, 11, 60]), dice.choice([20, 100])
                    held += [work.options(**shape).remote(seconds) for _ in range(count)]
                if dice.random() < 0.5:
                    strategy = dice.choice(["PACK", "STRICT_SPREAD"])
                    held.append(placement_group([{"CPU": 1}] * dice.randint(2, 6), strategy))
                if dice.random() < 0.6:
                    request_resources(dice.choice([0, 9, 25]), [{"CPU": 3}] * dice.randint(0, 3))
                cluster.advance(dice.uniform(60, 200))
                metrics = [
                    line
                    for line in cluster._cluster.metrics_text().split("\n")
                    if "_created" not in line
                ]
                verdicts.append((verdict(cluster), cluster.status(verbose=True), metrics))
        cluster.advance(150)
        return [str(event) for event in cluster.events()], verdicts


@pytest.mark.parametrize("seed", range(8))
def test_a_busy_run_has_the_same_events_and_reports_as_an_exact_one(seed):
    events, verdicts = history(seed, exact=False)
    assert (events, verdicts) == history(seed, exact=True)
    assert sum("node alive" in line for line in events) > 4


def test_the_report_can_be_read_during_a_tick(monkeypatch):
    seen, launch = [], SimulatedProvider.create_node_with_resources_and_labels
    with FakeCluster([Pool("cpu", max_workers=1)]) as cluster, cluster.inject(faults.Stockout()):

        def looking(*args, **kwargs):
            seen.append(len(verdict(cluster)[1]))
            return launch(*args, **kwargs)

        monkeypatch.setattr(SimulatedProvider, "create_node_with_resources_and_labels", looking)
        _ref = work.remote(1)
        cluster.advance(25)
    assert seen == [0, 1, 2, 3, 4]


def test_a_report_has_every_waiting_request_and_every_failed_launch():
    with FakeCluster([Pool("cpu", max_workers=1)]) as cluster, cluster.inject(faults.Stockout()):
        refs = [work.remote(1) for _ in range(300)]
        cluster.advance(200)
        infeasible, failed = verdict(cluster)
        assert len(infeasible) == len(refs) - 1
        assert [failed_s - failed[0][2] for _, _, failed_s in failed] == list(range(0, 195, 5))


@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
def test_an_autoscaler_that_is_patched_between_two_ticks_sees_everything(monkeypatch):
    seen = []
    with FakeCluster([Pool("cpu", max_workers=1)]) as cluster, cluster.inject(faults.Stockout()):
        ref = work.remote(1)
        cluster.advance(50)
        step = Reconciler._terminate_instances

        def counting(instance_manager):
            seen.append(len(Reconciler._get_im_instances(instance_manager)[0]))
            step(instance_manager)

        monkeypatch.setattr(Reconciler, "_terminate_instances", counting)
        cluster.advance(5)
        monkeypatch.undo()
        del ref
    assert seen == [12]  # the head, ten failed launches and the next

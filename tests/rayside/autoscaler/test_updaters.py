"""A launcher file's cluster has Ray's node updaters, and a RayCluster's v1 may exit."""

import pytest
import ray
from ray.autoscaler.sdk import request_resources
from ray.util import placement_group

from fakecluster import Deadlock, FakeCluster, faults
from fakecluster.rayside.versions import release, takes_requests

BOTH = pytest.mark.parametrize("v1", [True, False], ids=["v1", "v2"])


@ray.remote
def work():
    return "done"


def times(cluster, kind):
    return [round(event.time_s) for event in cluster.events(kind) if event.node != "head"]


@BOTH
@pytest.mark.parametrize("exact", [False, True])
def test_ray_starts_when_the_boot_time_is_over(launcher, v1, exact):
    with FakeCluster(config=launcher({"cpu": {}}, v1=v1), exact=exact) as cluster:
        assert ray.get(work.remote()) == "done"
        assert (times(cluster, "launch_requested"), times(cluster, "node_alive")) == ([5], [65])


@pytest.mark.parametrize(("v1", "limit_s"), [(True, 900), (False, 1800)], ids=["v1", "v2"])
def test_a_machine_that_never_answers_is_replaced(launcher, v1, limit_s):
    with FakeCluster(config=launcher({"cpu": {}}, v1=v1)) as cluster:
        with cluster.inject(faults.NeverJoins()):
            task = work.remote()
            cluster.advance(10)
        assert ray.get(task) == "done"
        assert times(cluster, "node_terminated") == [pytest.approx(limit_s + 20, abs=15)]


def test_without_updaters_v1_waits_for_ever(launcher):
    provider = {"type": "aws", "disable_node_updaters": True}
    with FakeCluster(config=launcher({"cpu": {}}, v1=True, provider=provider)) as cluster:
        cluster.inject(faults.NeverJoins())
        with pytest.raises(Deadlock, match="Ray has not started on cpu-1"):
            ray.get(work.remote())


@BOTH
def test_endless_replacing_is_a_deadlock(launcher, v1):
    with FakeCluster(config=launcher({"cpu": {}}, v1=v1)) as cluster:
        cluster.inject(faults.NeverJoins())
        with pytest.raises(Deadlock, match="keeps trying"):
            ray.get(work.remote())


@pytest.mark.skipif(release() < (2, 59), reason="older releases take a dead node for a live one")
def test_v1_starts_a_new_ray_on_the_same_machine(launcher):
    with FakeCluster(config=launcher({"cpu": {"min_workers": 1}}, v1=True)) as cluster:
        [old] = cluster.wait_until(cluster.nodes)
        cluster.advance(20)
        cluster.inject(faults.Crash(old.id, keep_instance=True))
        [new] = cluster.wait_until(cluster.nodes)
        assert (new.name, new.ip, new.resources) == (old.name, old.ip, old.resources)
        assert new.id != old.id and ray.get(work.remote()) == "done"
        cluster.advance(10)
        assert cluster.metric("autoscaler_successful_recoveries_total") == 1


@BOTH
def test_no_machine_joins_while_the_autoscaler_is_down(launcher, v1):
    with FakeCluster(config=launcher({"cpu": {"min_workers": 1}}, v1=v1)) as cluster:
        cluster.advance(20)
        cluster.inject(faults.AutoscalerRestart(down_s=200))
        cluster.wait_until(cluster.nodes)
        assert times(cluster, "node_alive") == [225]


def test_a_node_has_what_its_machine_and_its_start_command_give(launcher):
    pool = {"resources": {"CPU": 2}, "node_config": {"machineType": "g2-standard-8"}}
    start = ["ray start --address=$RAY_HEAD_IP:6379 --num-cpus 6 --resources='{\"ssd\": 2}'"]
    file = launcher(
        {"gpu": {**pool, "min_workers": 1}},
        provider={"type": "gcp"},
        worker_start_ray_commands=start,
    )
    with pytest.warns(UserWarning, match="has GPU=1, ssd=2, which the autoscaler does not read"):
        simulated = FakeCluster(config=file)
    with simulated as cluster:
        [node] = cluster.wait_until(cluster.nodes)
        names = ("CPU", "GPU", "ssd", "accelerator_type:L4")
        assert [node.resources[name] for name in names] == [2, 1, 2, 1]
        placement_group([{"ssd": 2}] * 2)
        cluster.advance(600)
        assert [each.cause.code for each in cluster.explain().pending] == ["undeclared"]


@pytest.mark.skipif(not takes_requests("v1"), reason="request_resources breaks v1 by itself")
def test_v1_on_kuberay_exits_and_its_container_backs_off(manifest):
    with FakeCluster(config=manifest(version="v1", minReplicas=1)) as cluster:
        cluster.wait_until(cluster.nodes)
        cluster.expect_autoscaler_error()
        edit = cluster.inject(faults.ConfigChange({"workers": None}))
        request_resources(num_cpus=9)
        cluster.wait_until(lambda: "The autoscaler failed" in cluster.status().text)
        assert len(cluster.events("autoscaler_error")) == 6
        assert "KeyError: 'workers'" in cluster.status().text
        cluster.advance(200)
        errors = times(cluster, "autoscaler_error")
        assert [errors[n] - errors[n - 1] for n in (6, 12, 18)] == [5, 15, 25]
        edit.heal()
        cluster.wait_until(lambda: len(cluster.nodes()) == 3)
        assert "The autoscaler failed" not in cluster.status().text

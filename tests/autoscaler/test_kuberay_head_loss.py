"""A head that is lost and replaced, and pods that are evicted or silent."""

import pytest
import ray
from ray.autoscaler.sdk import request_resources
from ray.experimental import internal_kv

from fakecluster import faults
from fakecluster.rayside.versions import drains_on_sigterm

from .support import alive, by_version, group, on_both, removed, run_until, submit, waves

pytestmark = on_both()
TOLERANT = {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}
BOOT = {"boot_s": 20}


@ray.remote(num_cpus=1)
class Counter:
    count = 0

    def next(self):
        self.count += 1
        return self.count


def counter(name, **options):
    actor = Counter.options(name=name, **options).remote()
    assert ray.get(actor.next.remote()) == 1
    return actor


@pytest.mark.parametrize(
    ("fault", "back_s"),
    [(faults.Crash("head"), 60), (faults.Preempt("head", notice_s=10), 70)],
    ids=["crash", "preemption"],
)
def test_with_fault_tolerance_only_what_the_driver_owned_is_lost(kuberay, fault, back_s):
    cluster = kuberay(BOOT, spec=TOLERANT, cpu={"limits": {"cpu": 8}})
    old_head, owned = cluster.head.id, counter("owned")
    counter("detached", lifetime="detached")
    groups = [group("PACK", 1, lifetime="detached"), group("PACK", 1)]
    [task] = submit()
    run_until(cluster, 40)
    cluster.inject(fault)
    with pytest.raises(ray.exceptions.OwnerDiedError):
        ray.get(task)

    assert ray.get(ray.get_actor("detached").next.remote()) == 2
    assert (round(cluster.now), alive(cluster)) == (back_s, ["cpu-1"])
    assert old_head != cluster.head.id == ray.get_runtime_context().get_node_id()
    with pytest.raises(ray.exceptions.ActorDiedError):
        ray.get(owned.next.remote())
    states = [ray.util.placement_group_table(each)["state"] for each in groups]
    assert states == ["CREATED", "REMOVED"]


def test_a_detached_actor_of_the_head_restarts_on_the_next_if_it_may(kuberay):
    cluster = kuberay(BOOT, spec=TOLERANT, head={"limits": {"cpu": 2}}, cpu={"maxReplicas": 0})
    counter("restarts", lifetime="detached", max_restarts=1, max_task_retries=1)
    counter("mortal", lifetime="detached")
    internal_kv._internal_kv_put("key", "kept")
    cluster.inject(faults.Crash("head"))
    assert ray.get(ray.get_actor("restarts").next.remote()) == 1
    assert ray.util.list_named_actors() == ["restarts"]
    assert internal_kv._internal_kv_get("key") == b"kept"


def test_the_new_autoscaler_removes_idle_workers_and_adds_others(kuberay):
    cluster = kuberay(BOOT, spec=TOLERANT, cpu={})
    ray.get(submit(2, 5))
    cluster.inject(faults.Crash("head"))
    cluster.check_liveness()
    assert alive(cluster) == []
    ray.get(submit(1, 15))
    assert (alive(cluster), cluster.head.name) == (["cpu-3"], "head-1")
    assert cluster.metric("autoscaler_active_nodes", NodeType="headgroup") == 1


def test_only_one_version_still_knows_of_request_resources(kuberay):
    """v1 keeps it in the key-value store, and v2 in the memory of the GCS."""
    cluster = kuberay(BOOT, spec=TOLERANT, cpu={})
    request_resources(num_cpus=1)
    cluster.inject(faults.Crash("head"), after_s=40)
    cluster.advance(300)
    assert alive(cluster) == by_version(cluster, ["cpu-1"], [])


def test_workers_wait_ten_minutes_for_a_head(kuberay):
    annotations = {"ray.io/ft-enabled": "true"}
    cluster = kuberay(annotations=annotations, cpu={"minReplicas": 1, "restart": "Never"})
    with cluster.inject(faults.Stockout()):
        cluster.inject(faults.Crash("head"))
        cluster.advance(700)
        with pytest.raises(ConnectionError, match="a new one is not up yet"):
            cluster.status()
        assert (removed(cluster), alive(cluster)) == ({"head": 0, "cpu-1": 600}, [])
    assert alive(cluster) == ["cpu-2"]


@pytest.mark.parametrize(("boot_s", "exit_s"), [(20, 145), (90, 160)])
def test_without_fault_tolerance_the_cluster_is_built_anew(kuberay, boot_s, exit_s):
    """A raylet exits after a minute without a head, or when it next asks a new one."""
    cluster = kuberay({"boot_s": boot_s}, cpu={"restart": "Never"})
    counter("detached", lifetime="detached", max_restarts=-1)
    internal_kv._internal_kv_put("key", "lost")
    run_until(cluster, 100)
    cluster.inject(faults.Crash("head"))
    with pytest.raises(ValueError, match="Failed to look up actor"):
        ray.get_actor("detached")
    assert [node["NodeManagerHostname"] for node in ray.nodes()] == ["head-1"]
    assert internal_kv._internal_kv_get("key") is None
    counter("detached")
    assert (alive(cluster), waves(cluster, "node_terminated")) == (["cpu-2"], {100: 1, exit_s: 1})


def test_a_head_whose_container_may_restart_keeps_its_pod(kuberay):
    cluster = kuberay(BOOT, spec=TOLERANT, cpu={})
    actor = counter("detached", lifetime="detached")
    cluster.inject(faults.Crash("head", keep_instance=True))
    assert ray.get(actor.next.remote()) == 2
    assert (cluster.head.name, cluster.kubernetes().pod("head").restarts) == ("head", 1)


def test_a_silent_pod_runs_on_until_its_raylet_wakes_up_and_exits(kuberay):
    cluster = kuberay(cpu={"minReplicas": 1, "restart": "Never"})
    with cluster.inject(faults.SilentNode("cpu-1")):
        cluster.advance(68)
        assert removed(cluster) == {"cpu-1": 67}
        assert cluster.kubernetes().pod("cpu-1").phase == "Running"
    assert alive(cluster) == ["cpu-2"]


@pytest.mark.parametrize(("task_s", "drained_s"), [(20, 25), (100, 40)])
def test_an_evicted_pod_drains_for_up_to_30_s_from_ray_2_57(kuberay, task_s, drained_s):
    cluster = kuberay(cpu={})
    [task] = submit(1, task_s)
    cluster.inject(faults.Evict("cpu-1"), after_s=10)
    run_until(cluster, 45)
    gone_s = drained_s if drains_on_sigterm() else 10
    [death] = cluster.events("node_dead")
    assert death.detail == ("preempted" if drains_on_sigterm() else "terminated")
    assert (round(death.time_s), waves(cluster, "node_terminated")) == (gone_s, {gone_s: 1})
    ray.get(task)

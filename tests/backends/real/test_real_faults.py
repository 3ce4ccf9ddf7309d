"""Faults on real processes. Each test goes through several, to share the cost of a cluster."""

import time

import pytest
import ray

from fakecluster import AutoscalerError, NotOnRealRay, Pool, UnknownName, faults
from fakecluster.record import events
from fakecluster.spec.pools import ClusterSpec

pytestmark = pytest.mark.real_ray


def workers(cluster):
    return [node.name for node in cluster.nodes()[1:]]


def happened(cluster, kind, subject):
    return [
        event
        for event in cluster.events()
        if event.kind == kind and subject in (event.node, event.pool)
    ]


def wanting(**counts):
    return faults.ConfigChange({pool: {"min_workers": count} for pool, count in counts.items()})


def test_a_fixed_cluster_takes_faults_as_the_simulated_one_does(backend):
    pool = Pool("cpu", min_workers=0, initial_workers=1)
    cluster = backend.start(ClusterSpec(pools=(pool,), autoscaler=None), 0)
    assert workers(cluster) == ["cpu-1"]
    with pytest.raises(NotOnRealRay, match="no effect on real processes"):
        cluster.inject(faults.Fault(), 0)
    cluster.inject(faults.AutoscalerRestart(), 0)
    remove_pool = cluster.inject(faults.ConfigChange({"new": Pool("new")}), 0)
    cluster.inject(faults.ConfigChange({"new": {"max_workers": 3}}), 0)
    assert cluster.spec.pool("new").max_workers == 3
    remove_pool()
    assert [pool.name for pool in cluster.spec.pools] == ["cpu"]


def test_a_silent_node_is_listed_until_its_health_checks_have_failed(backend, eventually):
    checks = {"health_check_timeout_ms": 1000, "health_check_failure_threshold": 3}
    spec = ClusterSpec(pools=(Pool("cpu", min_workers=1),), autoscaler=None, system_config=checks)
    cluster = backend.start(spec, 0)
    heal = cluster.inject(faults.SilentNode("cpu-1"), 0)
    cluster.advance(0.5)
    heal()
    cluster.advance(3.5)
    assert workers(cluster) == ["cpu-1"]
    cluster.inject(faults.SilentNode("cpu-1"), 0)
    eventually(lambda: workers(cluster), [])
    with pytest.raises(NotOnRealRay, match="MemoryPressure"):
        cluster.inject(faults.MemoryPressure("cpu-1"), 0)


def test_launches_fail_as_each_fault_says(backend, eventually):
    pools = tuple(map(Pool, ["out", "capped", "slow", "lost", "mute"]))
    cluster = backend.start(ClusterSpec(pools=pools, autoscaler="v1", update_interval_s=1), 0)
    restock = cluster.inject(faults.Stockout("out"), 0)
    cluster.inject(faults.Quota("capped", 1), 0)
    cluster.inject(faults.SlowLaunch("slow", 600), 0)
    cluster.inject(faults.LostLaunch("lost"), 0)
    cluster.inject(faults.NeverJoins("mute"), 0)
    cluster.inject(faults.Stockout("capped"), 600)()  # called off

    cluster.inject(wanting(out=1, capped=2, slow=1, lost=1, mute=1), 0.1)

    eventually(lambda: workers(cluster), ["capped-1"])
    assert (
        "InsufficientInstanceCapacity" in happened(cluster, events.LAUNCH_FAILED, "out")[0].detail
    )
    assert "QuotaExceeded" in happened(cluster, events.LAUNCH_FAILED, "capped")[0].detail
    assert happened(cluster, events.LAUNCH_LOST, "lost")
    assert happened(cluster, events.LAUNCH_REQUESTED, "mute-1")
    eventually(lambda: cluster.status(verbose=False).pending_nodes, {"slow": 1, "mute": 1})
    said = [event.detail for event in happened(cluster, events.AUTOSCALER_SAID, "")]
    assert "Adding 1 node(s) of type slow." in said
    restock()
    eventually(lambda: workers(cluster), ["capped-1", "out-1"])

    with pytest.raises(NotOnRealRay, match="cannot be made to lag"):
        cluster.inject(faults.StaleReports(5), 0)
    with pytest.raises(NotOnRealRay, match="TPU"):
        cluster.inject(faults.ConfigChange({"out": {"resources": {"TPU": 1}}}), 600)
    with pytest.raises(NotOnRealRay, match="head"):
        cluster.inject(faults.Crash("head"), 0)
    with pytest.raises(UnknownName, match='Did you mean "slow"'):
        cluster.inject(faults.Stockout("slwo"), 0)


def test_lost_nodes_are_replaced_also_by_a_restarted_autoscaler(backend, eventually):
    spec = ClusterSpec(pools=(Pool("cpu", min_workers=1, max_workers=1),), update_interval_s=1)
    cluster = backend.start(spec, 0)
    ray.init(address="auto")
    actor = ray.remote(num_cpus=1)(type("Tenant", (), {})).remote()
    ray.get(actor.__ray_ready__.remote(), timeout=60)

    cluster.inject(faults.Preempt("cpu-1", notice_s=2), 0)
    eventually(lambda: workers(cluster), ["cpu-2"])
    (drained,) = happened(cluster, events.NODE_DRAINING, "cpu-1")
    (died,) = happened(cluster, events.NODE_DEAD, "cpu-1")
    assert died.detail == "preempted"
    assert died.time_s - drained.time_s > 1

    allow = cluster.inject(faults.FailedTermination("cpu"), 0)
    cluster.inject(faults.Crash("cpu-2", keep_instance=True), 0)
    eventually(lambda: bool(happened(cluster, events.TERMINATION_FAILED, "cpu-2")))
    assert happened(cluster, events.NODE_DEAD, "cpu-2")[0].detail == "died"
    assert not happened(cluster, events.NODE_TERMINATED, "cpu-2")
    allow()
    eventually(lambda: workers(cluster), ["cpu-3"])

    # A crashed machine resets no connection, so a call waits to hear that its actor is dead.
    sleeper = ray.remote(num_cpus=1)(type("Sleeper", (), {"sleep": lambda _: time.sleep(100)}))
    actor = sleeper.remote()
    ray.get(actor.__ray_ready__.remote(), timeout=60)
    call = actor.sleep.remote()
    down_at = cluster.now
    cluster.inject(faults.AutoscalerRestart(down_s=2), 0)
    cluster.inject(faults.Crash("cpu-3"), 0)
    with pytest.raises(ray.exceptions.ActorDiedError, match="node"):
        ray.get(call, timeout=60)
    eventually(lambda: workers(cluster), ["cpu-4"])
    assert happened(cluster, events.LAUNCH_REQUESTED, "cpu-4")[0].time_s > down_at + 2


def test_an_exception_that_the_autoscaler_swallows_is_reported(backend, eventually):
    cluster = backend.start(ClusterSpec(pools=(Pool("cpu"),), update_interval_s=1), 0)

    def errors_seen():
        return len(happened(cluster, events.AUTOSCALER_ERROR, ""))

    # v2 cannot read a configuration whose pools need more workers than the cluster may have.
    cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 2}}, max_workers=1), 0)
    eventually(lambda: errors_seen() > 0)
    cluster.expect_autoscaler_error("min_workers")
    seen = errors_seen()
    eventually(lambda: errors_seen() > seen + 1)

    errors = backend.take_errors()
    assert 1 <= len(errors) <= seen
    assert isinstance(errors[0], AutoscalerError)


def test_without_an_autoscaler_each_pool_has_its_minimum(backend):
    cluster = backend.start(ClusterSpec(pools=(Pool("cpu", min_workers=2),), autoscaler=None), 0)
    assert workers(cluster) == ["cpu-1", "cpu-2"]
    assert cluster.status(verbose=False).active_nodes["cpu"] == 2

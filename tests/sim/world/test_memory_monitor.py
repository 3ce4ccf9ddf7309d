"""Whom each policy kills, on a node of 10 GiB. tests/contract has what real Ray can confirm."""

import time

import pytest
import ray

from fakecluster import Deadlock, FakeCluster, Pool, faults
from fakecluster.rayside.versions import kills_by_group

by_time_only = pytest.mark.skipif(kills_by_group(), reason="the policy by time is new in Ray 2.56")


def node(**system_config):
    pool = Pool("cpu", cpus=8, memory="10GiB", min_workers=1)
    return FakeCluster([pool], autoscaler=None, system_config=system_config)


@ray.remote
def work(seconds=100):
    time.sleep(seconds)


def start(cluster, fraction, **retries_by_name):
    """Tasks that begin in this order, and then each take so much of the node."""
    refs = {}
    for name, max_retries in retries_by_name.items():
        refs[name] = work.options(name=name, max_retries=max_retries).remote()
        cluster.advance(1)
    for name in refs:
        cluster.inject(faults.MemoryPressure("cpu-1", fraction, used_by=name))
    return refs


def killed(cluster):
    return [event.detail.removeprefix("killed ") for event in cluster.events("out_of_memory")]


@by_time_only
@pytest.mark.parametrize(
    ("fraction", "victims"), [(0.22, []), (0.24, ["c"]), (0.3, ["c", "a"]), (0.45, ["c", "a", "d"])]
)
def test_by_time_retriable_work_goes_first_and_the_newest_until_there_is_room(fraction, victims):
    """At 0.3, one kill would leave 94%: under the threshold, but not by the buffer."""
    with node() as cluster:
        start(cluster, fraction, a=1, b=0, c=1, d=0)
        cluster.advance(0.25)
        assert killed(cluster) == victims


def test_by_group_one_goes_at_a_time_and_the_last_of_a_group_for_good():
    with node(worker_killing_policy_by_group=True) as cluster:
        refs = start(cluster, 0.5, a=1, b=1, c=0)
        cluster.advance(0.25)
        assert killed(cluster) == ["b"]
        with pytest.raises(ray.exceptions.OutOfMemoryError):
            ray.get(refs["a"])
        assert killed(cluster) == ["b", "a"]
        assert ray.wait([refs["b"]], timeout=0)[0] == []


def test_an_actor_that_takes_the_memory_spends_its_restarts():
    @ray.remote(max_restarts=2)
    class Leaker:
        def wait(self):
            time.sleep(100)

    with node() as cluster, pytest.raises(ray.exceptions.OutOfMemoryError):
        cluster.inject(faults.MemoryPressure("cpu-1", used_by="Leaker"))
        ray.get(Leaker.remote().wait.options(max_task_retries=-1).remote())
    assert len(killed(cluster)) == 3


@by_time_only
def test_an_idle_worker_is_killed_with_what_it_owns():
    with node() as cluster:
        [kept] = ray.get(ray.remote(lambda: [ray.put(1)]).remote())
        cluster.inject(faults.MemoryPressure("cpu-1", 0.96))
        cluster.advance(1)
        with pytest.raises(ray.exceptions.OwnerDiedError):
            ray.get(kept)


def test_without_the_monitor_only_a_full_node_loses_a_worker_and_ray_does_not_know_why():
    with node(memory_monitor_refresh_ms=0) as cluster:
        refs = start(cluster, 0.96, a=0)
        cluster.advance(10)
        assert killed(cluster) == []
        cluster.inject(faults.MemoryPressure("cpu-1", 0.1))
        with pytest.raises(ray.exceptions.WorkerCrashedError):
            ray.get(refs["a"])


@by_time_only
def test_a_wait_for_a_task_that_is_always_killed_is_a_deadlock():
    with node(memory_usage_threshold=0.001), pytest.raises(Deadlock, match="lack of memory"):
        ray.get(work.remote())


def test_no_timer_runs_while_nothing_would_be_killed():
    with node(memory_usage_threshold=0.5) as cluster:
        cluster.inject(faults.MemoryPressure("cpu-1", 0.3))
        ray.get(work.remote(1))
        cluster.advance(10)
        assert cluster._cluster.kernel.clock.live_timers == 0


def test_a_share_above_1_is_refused():
    with pytest.raises(ValueError, match="fraction must be from 0 to 1, not 90"):
        faults.MemoryPressure("cpu-1", 90)
    with pytest.raises(ValueError, match="memory_usage_threshold must be from 0 to 1, not 95"):
        node(memory_usage_threshold=95)

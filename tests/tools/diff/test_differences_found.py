"""Rules of real Ray that `fakecluster diff` showed the simulator to break."""

import time

import pytest
import ray
from ray.exceptions import ActorDiedError, RayTaskError, TaskCancelledError

from fakecluster import FakeCluster, Pool, faults


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.real_ray)])
def backend_name(request):
    return request.param


@pytest.fixture
def cluster(backend_name):
    pools = [Pool("cpu", min_workers=1, max_workers=1, boot_s=1.5)]  # more than a tick
    with FakeCluster(pools, update_interval_s=1, backend=backend_name) as cluster:
        yield cluster


def run_for_long(log):
    with log.open("a") as file:
        file.write("x")
    for _ in range(6000):
        time.sleep(0.1)


def wait_for_starts(cluster, log, count):
    cluster.wait_until(lambda: log.exists() and len(log.read_text()) == count, 60, poll_s=0.1)


def test_only_a_cancelled_task_that_was_running_raises_a_task_error(cluster, tmp_path):
    task = ray.remote(retry_exceptions=True)(run_for_long)
    running = task.remote(tmp_path / "log")
    wait_for_starts(cluster, tmp_path / "log", 1)
    waiting = task.remote(tmp_path / "log")

    for ref, has_traceback in [(waiting, False), (running, True)]:
        ray.cancel(ref)
        with pytest.raises(TaskCancelledError) as caught:
            ray.get(ref, timeout=60)
        assert isinstance(caught.value, RayTaskError) == has_traceback


def test_a_preemption_spends_no_restart_of_an_actor_but_a_retry_of_its_call(cluster, tmp_path):
    @ray.remote(num_cpus=1, max_restarts=1, max_task_retries=1)
    class Worker:
        def work(self, log):
            run_for_long(log)

    worker = Worker.remote()
    call = worker.work.remote(tmp_path / "log")
    for starts, fault in enumerate([faults.Preempt, faults.Crash], start=1):
        wait_for_starts(cluster, tmp_path / "log", starts)
        cluster.inject(fault(f"cpu-{starts}"))

    # The caller remembers the preemption, and blames it for the crash too.
    with pytest.raises(ActorDiedError) as caught:
        ray.get(call, timeout=60)
    assert caught.value.preempted
    assert ray.get(worker.__ray_ready__.remote(), timeout=60)


def test_v1_lists_the_whole_of_a_group_that_has_lost_a_bundle(backend_name):
    pools = [Pool("cpu", max_workers=2)]
    with FakeCluster(pools, autoscaler="v1", update_interval_s=1, backend=backend_name) as cluster:
        group = ray.util.placement_group([{"CPU": 1}] * 2, strategy="STRICT_SPREAD")
        assert group.wait(60)
        cluster.wait_until(lambda: not cluster.status().pending_groups, 60, poll_s=0.1)
        cluster.inject(faults.Stockout())
        cluster.inject(faults.Crash("cpu-1"))

        (pending,) = cluster.wait_until(lambda: cluster.status().pending_groups, 60, poll_s=0.1)
        assert [bundle.count for bundle in pending.bundles] == [2]

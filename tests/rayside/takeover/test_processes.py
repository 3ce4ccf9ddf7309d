import atexit
import os
import signal
import subprocess
import threading
import time

import pytest
import ray
from ray.cluster_utils import Cluster
from ray.exceptions import ActorDiedError, NodeDiedError, WorkerCrashedError


@ray.remote(max_retries=0)
def run(function):
    return function()


@ray.remote
class Runner:
    def run(self, function):
        return function()


def exit_in_a_thread():
    threading.Thread(target=os._exit, args=(1,)).start()
    time.sleep(5)


def ignore_the_exit():
    try:
        os._exit(1)
    except BaseException:
        return "survived"


@pytest.mark.parametrize("end", [lambda: os.abort(), exit_in_a_thread, ignore_the_exit])
def test_ending_a_worker_does_not_end_pytest(local_ray, end):
    with pytest.raises(WorkerCrashedError):
        ray.get(run.remote(end))
    with pytest.raises(ActorDiedError):
        ray.get(Runner.remote().run.remote(end))


def test_the_kill_command_reaches_a_simulated_worker(local_ray):
    actor = Runner.remote()
    command = f"kill -9 {ray.get(actor.run.remote(lambda: os.getpid()))}"
    assert [subprocess.call(command, shell=True) for _ in range(2)] == [0, 1]
    with pytest.raises(ActorDiedError, match="SIGKILL"):
        ray.get(actor.run.remote(int))


def test_a_workers_handlers_stay_out_of_pytest(local_ray):
    before = signal.getsignal(signal.SIGTERM), atexit._ncallbacks()
    ray.get(run.remote(lambda: signal.signal(signal.SIGTERM, lambda *_: None) and None))
    ray.get(run.remote(lambda: atexit.register(print) and None))
    assert (signal.getsignal(signal.SIGTERM), atexit._ncallbacks()) == before


def by_test_helper(node):
    from ray._private.test_utils import kill_raylet

    kill_raylet(next(row for row in ray.nodes() if row["NodeID"] == node.node_id))


def by_process_table(node):
    os.kill(node.all_processes["raylet"][0].process.pid, signal.SIGKILL)


def by_popen(node):
    node.all_processes["raylet"][0].process.kill()


@pytest.mark.parametrize("kill", [by_test_helper, by_process_table, by_popen])
def test_a_raylet_is_killed_as_in_rays_own_tests(simulation, kill):
    cluster = Cluster(initialize_head=True, connect=True, head_node_args={"num_cpus": 0})
    try:
        node = cluster.add_node(num_cpus=1)
        cluster.wait_for_nodes()
        task = run.remote(lambda: time.sleep(60))
        time.sleep(1)
        kill(node)
        with pytest.raises(NodeDiedError):
            ray.get(task)
        cluster.remove_node(node)
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_system_config_is_read_from_the_environment(simulation, monkeypatch):
    from ray.cluster_utils import AutoscalingCluster

    cluster = AutoscalingCluster({"CPU": 1}, {}, autoscaler_v2=True)
    cluster.start(override_env={"RAY_enable_infeasible_task_early_exit": "true"})
    try:
        ray.init("auto")
        with pytest.raises(ray.exceptions.TaskUnschedulableError):
            ray.get(run.options(num_cpus=9).remote(int), timeout=60)
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_a_failed_second_driver_returns_its_traceback(local_ray):
    from ray._private.test_utils import run_string_as_driver_nonblocking

    script = "import os, ray; ray.init('auto'); print(os.environ['WHO']); 1 / 0"
    driver = run_string_as_driver_nonblocking(script, env={"WHO": "second"})
    assert (driver.wait(), driver.stdout.read()) == (1, b"second\n")
    assert b"ZeroDivisionError" in driver.stderr.read()

"""Each test makes several claims of one cluster, because a real one takes seconds to start."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import ray
from ray._private.utils import get_dashboard_dependency_error
from ray.cluster_utils import AutoscalingCluster, Cluster
from ray.util.state import list_actors

from fakecluster import NotOnRealRay, Pool
from fakecluster.backends.real.processes import runs
from fakecluster.record import events
from fakecluster.spec.pools import ClusterSpec

pytestmark = pytest.mark.real_ray

VICTIM = """
import os, time
from fakecluster import Pool
from fakecluster.backends.real.backend import RealBackend
from fakecluster.spec.pools import ClusterSpec

backend = RealBackend()
backend.open()
import ray
backend.start(ClusterSpec(pools=(Pool("cpu"),), update_interval_s=1), 0)
ray.init(address="auto", log_to_driver=False)

@ray.remote
class Busy:
    def ready(self):
        pass
    def work(self):
        time.sleep(100)

actor = Busy.remote()
ray.get(actor.ready.remote())
actor.work.remote()
print("folder", os.environ["RAY_TMPDIR"], flush=True)
time.sleep(100)
"""


def helper_of_this_module():
    return ray.get_runtime_context().get_node_id()


def ray_processes():
    return [
        process
        for process in psutil.Process().children(recursive=True)
        if runs(process) and "fakecluster.backends.real.keeper" not in process.cmdline()
    ]


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True)


def test_a_cluster_has_what_its_spec_says_and_stays_private(backend, eventually, monkeypatch):
    before = set(ray_processes())
    monkeypatch.setenv("RAY_NODE_MARKET_TYPE", "spot")
    monkeypatch.setenv("RAY_NODE_ZONE", "north-1")
    labels = {"ray.io/availability-zone": "north-2"}
    pool = Pool("big", gpus=2, memory="3GiB", labels=labels, min_workers=1, boot_s=3)
    head = Pool("boss", cpus=0, resources={"licence": 2}, max_workers=0)
    cluster = backend.start(ClusterSpec(pools=(pool,), head=head, update_interval_s=1), 0)
    ray.init(address="auto")

    where = ray.remote(num_gpus=2, memory=2**30)(lambda: helper_of_this_module())
    node_id = ray.get(where.remote(), timeout=60)

    with_variable = ray.remote(num_cpus=0, runtime_env={"env_vars": {"COLOUR": "red"}})
    assert ray.get(with_variable(lambda: os.environ["COLOUR"]).remote(), timeout=60) == "red"

    boss, worker = cluster.nodes()
    assert (boss.name, boss.pool, boss.resources["licence"]) == ("head", "boss", 2)
    assert (worker.id, worker.name) == (node_id, "big-1")
    assert worker.labels == {
        "ray.io/availability-zone": "north-2",
        "ray.io/market-type": "spot",
        "ray.io/node-group": "big",
        "ray.io/node-id": node_id,
    }
    assert boss.labels["ray.io/availability-zone"] == "north-1"
    assert worker.resources["memory"] == 3 * 2**30
    when = {event.kind: event.time_s for event in cluster.events() if event.node == "big-1"}
    assert when[events.NODE_ALIVE] - when[events.LAUNCH_REQUESTED] >= 3
    eventually(lambda: cluster.status(verbose=False).idle_nodes.get("big"), 1)
    assert 'autoscaler_active_nodes{NodeType="big"' in cluster.metrics_text()
    assert "1 big" in shell("ray status").stdout

    if get_dashboard_dependency_error():
        with pytest.raises(NotOnRealRay, match=r"ray\[default\]"):
            list_actors()
    else:
        actor = ray.remote(type("Listed", (), {})).remote()
        eventually(lambda: [each.class_name for each in list_actors()], ["Listed"])
        del actor

    started = set(ray_processes()) - before
    listening = {
        connection.laddr.ip.removeprefix("::ffff:")
        for connection in psutil.net_connections()
        if connection.status == psutil.CONN_LISTEN
        and connection.pid in {os.getpid(), *(process.pid for process in started)}
    }
    assert listening == {"127.0.0.1"}
    for command in (" ".join(process.cmdline()) for process in started):
        assert "dashboard.py" not in command or command.endswith("load=StateHead,NodeHead")

    cluster.stop()
    assert not ray.is_initialized()
    assert backend.current() is None
    assert not any(map(runs, started))


def test_rays_own_entry_points_start_clusters_of_the_backend(backend):
    before = set(ray_processes())
    info = ray.init(num_cpus=0).address_info
    assert Path(info["session_dir"]).is_relative_to(os.environ["RAY_TMPDIR"])
    assert backend.current().address == os.environ["RAY_ADDRESS"] == info["address"]
    assert not any("dashboard.py" in " ".join(each.cmdline()) for each in ray_processes())
    ray.shutdown()
    assert backend.current() is None

    by_hand = Cluster(initialize_head=True, head_node_args={"num_cpus": 0})
    added = by_hand.add_node(num_cpus=0)
    assert [node.id for node in backend.current().nodes()][1:] == [added.node_id]
    by_hand.remove_node(added)
    assert [node.name for node in backend.current().nodes()] == ["head"]
    by_hand.shutdown()

    scaling = AutoscalingCluster({"CPU": 0, "licence": 1}, {"cpu": {"min_workers": 1}})
    scaling.start()
    assert [node.name for node in backend.current().nodes()] == ["head", "cpu-1"]
    assert backend.current().nodes()[0].resources["licence"] == 1
    scaling.shutdown()
    assert set(ray_processes()) == before


def test_the_ray_command_neither_stops_nor_looks_for_other_clusters(backend):
    # With --help, a command that was not refused would do no harm.
    assert "--force" not in shell("ray stop --help").stdout
    refused = shell("ray stop --no-such-option")
    assert (refused.returncode, "end every Ray" in refused.stderr) == (1, True)
    assert "fakecluster-has-no-cluster-running" in shell("ray status").stderr


def test_sigkill_leaves_nothing_and_spares_another_ray(backend, eventually):
    ray.init(num_cpus=1)
    command = [sys.executable, "-c", VICTIM]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as victim:
        try:
            folder = next(line.split()[1] for line in victim.stdout if line.startswith("folder"))
            started = psutil.Process(victim.pid).children(recursive=True)
            names = [process.name() for process in started]
        finally:
            victim.kill()

    assert names.count("raylet") == 2
    eventually(lambda: (list(filter(runs, started)), Path(folder).exists()), ([], False), 10)
    assert ray.get(ray.remote(lambda: "unharmed").remote(), timeout=60) == "unharmed"


def test_cancel_interrupts_a_task_though_we_ignore_sigint(backend, eventually, tmp_path):
    @ray.remote
    def linger():
        (tmp_path / "started").touch()
        for _ in range(1000):
            time.sleep(0.1)

    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a script's background job does
    try:
        ray.init(num_cpus=1, log_to_driver=False)
        ref = linger.remote()
        eventually((tmp_path / "started").exists)
        ray.cancel(ref)
        with pytest.raises(ray.exceptions.TaskCancelledError):
            ray.get(ref, timeout=20)
    finally:
        signal.signal(signal.SIGINT, previous)
        ray.shutdown()

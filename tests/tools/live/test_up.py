import contextlib
import json
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster import faults
from fakecluster.errors import InputError
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.spec.workload import TimedFault
from fakecluster.tools.live import directory
from fakecluster.tools.live.fault_words import parse_fault
from fakecluster.tools.live.request_handler import RequestHandler
from fakecluster.tools.simulation import simulated_cluster

SCRIPT = """
import sys, time, ray
ray.init()
nap = ray.remote(lambda seconds: time.sleep(seconds))
ray.get(nap.remote(100))
print("woke", sys.argv[1], flush=True)
ray.get(nap.remote(10**8))
"""


def workers(status):
    return [node["name"] for node in status["nodes"] if not node["is_head"]]


def test_a_cluster_takes_traffic_and_outlives_it(up, status, eventually, examples):
    pytest.importorskip("ray.serve", exc_type=ImportError)
    files = examples / "serve" / "service.yaml", examples / "serve" / "spike.yaml"
    process = up(*files, "--speed", 100_000)
    _, count, failed, replicas, *_ = next(
        line for line in process.stdout if line.startswith(b"Ranker ")
    ).split()
    assert 600 < int(count) < 850 and int(failed) == 0 and int(replicas) > 1
    eventually(lambda: status()["time_s"] > 7200)
    assert workers(status()) == []


def test_a_cluster_takes_work_and_faults_and_leaves_nothing(
    up, cli, status, eventually, examples, temp_root
):
    process = up(examples / "cluster.yaml", "--speed", 300)
    cli("submit", "--task", "GPU=1", "--for", "30d")
    eventually(lambda: status()["active_nodes"].get("gpu"))
    assert "1.0/1.0 GPU" in cli("status").stdout
    assert "gpu-1: " in cli("status", "-v").stdout
    assert 'NodeType="gpu"' in requests.get(process.metrics_url, timeout=30).text

    assert "Known: gpu-1, head" in cli("inject", "crash", "node=gpu-7", exits=2).stderr
    cli("inject", "crash", "node=gpu-7", "at=1s")  # it finds no node, and the cluster goes on
    cli("inject", "crash", "node=gpu-1")
    eventually(lambda: workers(status()) == ["gpu-2"])
    cli("submit", "--clear")
    eventually(lambda: not workers(status()))

    (entry,) = directory.running()
    for rubbish in (b"", b"\xff\n", b'{"action": "dance", "arguments": {}}\n'):
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(entry.socket_path)
            line.sendall(rubbish)
    assert status()["metrics_url"] == process.metrics_url
    assert stat.S_IMODE(entry.folder.stat().st_mode) == 0o700
    connections = psutil.Process(process.pid).net_connections()
    assert [each.laddr.ip for each in connections if each.status == "LISTEN"] == ["127.0.0.1"]

    command = [sys.executable, "-m", "fakecluster", "status", "--watch", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        first, second = (json.loads(watcher.stdout.readline()) for _ in range(2))
        watcher.send_signal(signal.SIGINT)
        watcher.communicate()
    assert (watcher.returncode, second["time_s"] > first["time_s"]) == (0, True)

    process.send_signal(signal.SIGINT)
    assert b"a fault could not be applied" in process.communicate(timeout=60)[0]
    assert (process.returncode, list(temp_root.iterdir())) == (0, [])


def test_sigterm_ends_a_running_script_cleanly(up, launcher, temp_root):
    file = launcher({"cpu": {}})
    Path("job.py").write_text(SCRIPT)
    process = up(file, "job.py", "--speed", 1000, "--", "early")
    assert any(line == b"woke early\n" for line in process.stdout)
    process.terminate()
    assert b"Traceback" not in process.communicate(timeout=60)[0]
    assert (process.returncode, list(temp_root.iterdir())) == (0, [])


@pytest.mark.parametrize(
    ("rest_of_the_turn", "output"), [("pass", "turn\nend\n"), ("time.sleep(600)", "end\n")]
)
def test_a_signal_lets_a_loop_finish_its_turn_unless_it_is_stuck(rest_of_the_turn, output):
    program = f"""
import signal, time
from fakecluster.cli.signals import until_signalled
with until_signalled() as is_stopping:
    while not is_stopping():
        signal.raise_signal(signal.SIGTERM)
        {rest_of_the_turn}
        print("turn")
print("end")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == output


def test_a_fixed_cluster_plays_a_workload_and_sigkill_confuses_nothing(
    up, cli, status, eventually, manifest, temp_root
):
    file = manifest(version=None, replicas=1)
    Path("work.yaml").write_text("jobs: [{name: a, cpus: 4, duration: 30d, count: 3}]")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--port: cannot serve" in cli("up", file, "--port", port, exits=2).stderr
    process = up(file, "work.yaml", "--port", port, "--speed", 100)
    assert process.metrics_url == f"http://127.0.0.1:{port}/metrics"
    assert "autoscaler_cluster_resources{" in requests.get(process.metrics_url, timeout=30).text
    eventually(lambda: status()["pending_demands"] == [{"resources": {"CPU": 4}, "count": 2}])
    cli("submit", "work.yaml")
    eventually(lambda: status()["pending_demands"] == [{"resources": {"CPU": 4}, "count": 5}])

    process.kill()
    process.wait()
    assert "no cluster is running" in cli("status", exits=2).stderr
    assert list(temp_root.iterdir()) == []


@pytest.fixture
def published(temp_root):
    """Makes an entry as `up` does, with no cluster behind it."""
    with contextlib.ExitStack() as stack:

        def publish(name=None):
            entry = stack.enter_context(directory.new_entry(name, "demo"))
            entry.publish()
            return entry

        yield publish


def test_one_of_several_clusters_is_chosen_by_name(cli, published):
    _, second = published(), published()
    assert f"--name: demo (process {os.getpid()}), demo-2" in cli("status", exits=2).stderr
    assert 'no running cluster is named "x"' in cli("status", "--name", "x", exits=2).stderr
    assert directory.find("demo-2", "status") == second
    with pytest.raises(InputError, match="running already"):
        published("demo")


def test_a_folder_that_others_can_write_is_not_trusted(cli, published):
    published().folder.chmod(0o777)
    assert "mode 777" in cli("submit", "--clear", exits=2).stderr


def test_another_users_cluster_is_neither_found_nor_removed(published, monkeypatch):
    entry, stranger = published(), os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    assert directory.running() == [] and entry.folder.exists()


def test_a_link_to_a_folder_is_not_followed(published, temp_root):
    entry = published()
    (temp_root / "fakecluster-link").symlink_to(entry.folder)
    assert directory.running() == [entry]


@pytest.fixture
def cluster():
    with simulated_cluster(ClusterSpec(pools=(Pool("cpu", boot_s=10),)), 0) as running:
        yield running


@pytest.mark.parametrize("kind", ["tasks", "bundles"])
def test_submitted_work_starts_over_after_a_crash_and_then_ends(cluster, kind):
    handler = RequestHandler(cluster, {}, print)
    handler.answer("submit", work={kind: [{"CPU": 1}]}, duration_s=100)
    cluster.advance(60)
    handler.answer("inject", words=["crash", "node=cpu-1"])
    cluster.advance(100)
    assert [(node.name, node.idle) for node in cluster.nodes()[1:]] == [("cpu-2", False)]
    cluster.advance(30)
    assert cluster.nodes()[1].idle


def test_finished_work_is_forgotten_when_more_is_submitted(cluster):
    handler = RequestHandler(cluster, {}, print)
    for _ in range(3):
        handler.answer("submit", work={"tasks": [{"CPU": 1}]}, duration_s=1)
        cluster.advance(60)
    assert len(cluster.world.on_room) == 1


def test_a_fault_lasts_as_long_as_it_says_or_until_it_is_healed(cluster):
    handler = RequestHandler(cluster, {}, print)
    handler.answer("inject", words=["stockout", "at=10s", "for=20s"])
    handler.answer("inject", words=["lost_launch"])
    in_force = []
    for _ in range(3):
        in_force.append(len(handler.answer("status", verbose=False)["status"]["faults"]))
        cluster.advance(20)
    handler.answer("heal")
    assert (in_force, cluster.world.faults) == ([1, 2, 1], [])


def test_a_delayed_fault_is_checked_at_once(cluster):
    with pytest.raises(ValueError, match='Did you mean "cpu"'):
        RequestHandler(cluster, {}, print).answer(
            "inject", words=["config_change", "cpux.max_workers=1", "at=1m"]
        )


def test_words_make_a_fault():
    assert parse_fault(["quota", "max_nodes=2", "for=1m"]) == TimedFault(
        faults.Quota(None, 2), 0, 60
    )
    change = parse_fault(["config-change", "gpu.spot.max_workers=1"]).fault
    assert change.pools == {"gpu.spot": {"max_workers": 1}}


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["stockout", "quota", "crash", "config_change", "x"]),
    st.lists(
        st.from_regex(r"(pools?|kind|node|at|for|a\.max_workers|\.|)=?(1|-1|5m|x|)", fullmatch=True)
    ),
)
def test_any_words_give_a_fault_or_an_input_error(kind, words):
    try:
        assert isinstance(parse_fault([kind, *words]).fault, faults.Fault)
    except InputError as error:
        assert error.problems


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("up c.yaml --speed 0", "above 0"),
        ("up c.yaml --speed nan", "above 0"),
        ("up missing.yaml", "no such file"),
        ("status --at 5m", "needs a saved run"),
        ("status run.json --watch", "not a saved run"),
        ("status run.json --at soon", "not a duration"),
        ("submit", "Give --task"),
        ("submit --clear --for 1m", "--for goes with"),
        ("submit --task CPU=1", "fakecluster up FILE"),
        ("inject", "Give a fault"),
        ("inject stockuot", 'Did you mean "stockout"?'),
        ("inject stockout gpu", "KEY=VALUE"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(cli, temp_root, words, complaint):
    assert complaint in cli(*words.split(), exits=2).stderr
    assert list(temp_root.iterdir()) == []


def test_a_saved_run_has_a_status_at_each_moment(cli, status, launcher):
    file = launcher({"cpu": {}})
    Path("work.yaml").write_text("jobs: [{name: a, cpus: 4, duration: 10m}]")
    cli("run", file, "work.yaml", "--save", "run.json")
    assert status("run.json", "--at", "30s")["pending_nodes"] == {"cpu": 1}
    assert "4.0/4.0 CPU" in cli("status", "run.json", "--at", "5m").stdout
    assert "cpu" not in status("run.json")["active_nodes"]

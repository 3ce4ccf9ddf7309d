"""Fixtures that tests of several packages share."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from fakecluster.cli.main import main
from fakecluster.plugin.settings import backend_for


@pytest.fixture
def examples():
    return Path(__file__).parents[1] / "examples"


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """Writes a launcher file into the working folder. A pool has 4 CPUs unless it says."""
    monkeypatch.chdir(tmp_path)

    def write(pools, name="cluster.yaml", v1=False, **settings):
        types = {"head": {"resources": {"CPU": 0}, "node_config": {}}}
        for pool, given in pools.items():
            types[pool] = {"resources": {"CPU": 4}, "node_config": {}, **given}
        config = {
            "provider": {"type": "aws"},
            "head_node_type": "head",
            "available_node_types": types,
            "max_workers": 20,
            "head_start_ray_commands": ["RAY_enable_autoscaler_v2=0 ray start"] if v1 else None,
            **settings,
        }
        given = {key: value for key, value in config.items() if value is not None}
        Path(name).write_text(yaml.safe_dump(given, sort_keys=False))
        return name

    return write


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    """Appends a RayCluster with one group, `workers`, to a file in the working folder."""
    monkeypatch.chdir(tmp_path)

    def write(name="demo", version="v2", resources=None, **group):
        limits = {"cpu": 4, **(resources or {})}
        template = {"spec": {"containers": [{"resources": {"limits": limits}}]}}
        spec = {
            "enableInTreeAutoscaling": version is not None,
            "autoscalerOptions": {"version": version or "v2"},
            "headGroupSpec": {
                "rayStartParams": {"num-cpus": "0"},
                "template": {"spec": {"containers": [{}]}},
            },
            "workerGroupSpecs": [{"groupName": "workers", "template": template, **group}],
        }
        document = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": name}}
        with open("ray.yaml", "a") as file:
            yaml.safe_dump({**document, "spec": spec}, file, explicit_start=True)
        return "ray.yaml"

    return write


@pytest.fixture
def cli():
    """Runs the command line in this process, and checks its exit code."""

    def invoke(*arguments, exits=0, **options):
        arguments = list(map(str, arguments))
        result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
        assert result.exit_code == exits, result.output
        return result

    return invoke


@pytest.fixture
def temp_root(monkeypatch, tmp_path_factory):
    """A temporary folder of the test's own, short enough for sockets."""
    tmp_path_factory.getbasetemp()  # or pytest would make its own folder in ours
    root = tempfile.mkdtemp(prefix="fc", dir="/tmp")
    monkeypatch.setenv("TMPDIR", root)
    monkeypatch.setattr(tempfile, "tempdir", root)
    yield Path(root)
    shutil.rmtree(root)


@pytest.fixture
def up(temp_root):
    """Starts `fakecluster up`, and gives its process once it has printed its `metrics_url`."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "fakecluster", "up", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        processes.append(process)
        for line in process.stdout:
            if line.startswith(b"Metrics: "):
                process.metrics_url = line.split()[1].decode()
                return process
        raise AssertionError(f"up ended with {process.wait()}")

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture
def eventually():
    """Polls until a function gives something true, and returns that."""

    def poll(function):
        deadline_s = time.monotonic() + 90
        while not (value := function()):
            assert time.monotonic() < deadline_s, "it never came true"
            time.sleep(0.05)
        return value

    return poll


@pytest.fixture
def status(cli):
    return lambda *options: json.loads(cli("status", "--json", *options).stdout)


@pytest.fixture(scope="module")
def simulation(pytestconfig):
    with backend_for(pytestconfig) as backend:
        if backend.name != "simulated":
            pytest.skip("these tests are about the simulator")
        yield backend


@pytest.fixture
def local_ray(simulation):
    import ray

    ray.init(num_cpus=2)
    yield
    ray.shutdown()

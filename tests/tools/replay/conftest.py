import json

import pytest
from click.testing import CliRunner

from fakecluster.cli.main import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, which also holds the cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


@pytest.fixture
def write_cluster(folder):
    """Writes a launcher file. Each pool is its resources, and perhaps its min and max."""

    def write(pools=None, name="cluster.yaml", **settings):
        types = {"head": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}}
        for pool, given in (pools or {"cpu": {"CPU": 4}}).items():
            resources = dict(given)
            limits = {
                "min_workers": resources.pop("min", 0),
                "max_workers": resources.pop("max", 2),
            }
            types[pool] = {"resources": resources, "node_config": {}, **limits}
        config = {
            "cluster_name": "test",
            "provider": {"type": "aws", "region": "us-east-1"},
            "head_node_type": "head",
            "max_workers": 20,
            "idle_timeout_minutes": 1,
            "available_node_types": types,
        }
        (folder / name).write_text(json.dumps(config | settings))
        return name

    return write


@pytest.fixture
def cli(folder):
    """Runs the command line in this process, and checks its exit code."""

    def invoke(*arguments, exits=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    return invoke


@pytest.fixture
def run(cli, folder):
    """Replays a workload's text on cluster.yaml, and gives the JSON."""

    def replay(text, *options, name="work.yaml", exits=0):
        (folder / name).write_text(text)
        return json.loads(cli("run", "cluster.yaml", name, "--json", *options, exits=exits).stdout)

    return replay

import json

import pytest
from click.testing import CliRunner

from fakecluster.cli.main import main


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False
    )


@pytest.fixture
def steps_json(cli):
    def read(path, *options):
        result = cli("steps", path, "--json", *options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return read


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    """Runs jobs on nodes of 2 GPUs that boot in 60 s and cost a cent a second."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.yaml").write_text(
        """
        cluster_name: test
        provider: {type: aws, region: us-east-1}
        max_workers: 8
        idle_timeout_minutes: 0.5
        head_node_type: head
        available_node_types:
          head: {resources: {CPU: 0}, node_config: {}, max_workers: 0}
          gpu: {resources: {CPU: 4, GPU: 2}, node_config: {}, max_workers: 8}
        """
    )

    def run(*options, faults=(), jobs=({},), exits=0, **training):
        if "trace" not in training:
            training = {"ranks": 4, "steps": 100, "compute": 7, "communication": 3, **training}
        jobs = [{"name": "train", "gpus": 1, "training": training, **job} for job in jobs]
        (tmp_path / "work.yaml").write_text(json.dumps({"jobs": jobs, "faults": faults}))
        fixed = ("cluster.yaml", "work.yaml", "--json", "--boot", 60, "--price", "gpu=36")
        result = cli("run", *fixed, *options)
        assert result.exit_code == exits, result.output
        return result.stderr if exits == 2 else json.loads(result.stdout)

    return run

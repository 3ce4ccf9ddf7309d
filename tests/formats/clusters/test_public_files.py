import json

import pytest
from click.testing import CliRunner

from fakecluster.cli.main import main
from fakecluster.formats.clusters import read_cluster

pytestmark = pytest.mark.shared

CAUSES = ("clusterSelector", "placeholder", "no CPU", "no node resources", "auto_select")


@pytest.fixture
def cases(shared):
    folder = shared / "data" / "clusters"
    expected = json.loads((folder / "expected.json").read_text())
    return {folder / name: reading for name, reading in expected.items()}


def as_listed(node, file_format):
    """Without the resources that the expected readings leave out."""
    unlisted = ("accelerator_type:", "object_store_memory")
    unlisted += () if file_format in ("kuberay", "helm") else ("memory",)
    kept = {name: n for name, n in node["resources"].items() if not name.startswith(unlisted)}
    return node | {"resources": kept}


def test_each_file_reads_as_expected_or_is_refused_with_its_cause(cases):
    for path, expected in cases.items():
        result = CliRunner().invoke(main, ["inspect", str(path), "--json"])
        if "refuse" in expected:
            cause = next(word for word in CAUSES if word.lower() in expected["refuse"].lower())
            if cause == "no CPU" and "enableInTreeAutoscaling" not in path.read_text():
                cause = "placeholder"  # no autoscaler needs that count, so its other fault remains
            assert result.exit_code == 2 and cause in result.stderr, path
            continue
        report, file_format = json.loads(result.stdout), expected["format"]
        pools = {name: as_listed(pool, file_format) for name, pool in report["pools"].items()}
        assert (report["format"], pools) == (file_format, expected["pools"]), path
        assert as_listed(report["head"], file_format) == expected["head"], path


def test_each_files_settings_read_as_expected(cases):
    from ray.autoscaler._private.kuberay import autoscaling_config

    for path, expected in cases.items():
        if "refuse" in expected:
            continue
        spec, extra = read_cluster(path).spec, expected["extra"]
        assert spec.max_workers == extra.get("global_max_workers"), path
        assert spec.idle_timeout_s == extra.get("idle_timeout_s", 300), path
        assert (spec.autoscaler is not None) == extra.get("autoscaling_enabled", True), path
        if spec.kuberay:
            config = autoscaling_config._derive_autoscaling_config_from_ray_cr(spec.kuberay)
            for pool in (spec.head, *spec.pools):
                resources = config["available_node_types"][pool.name]["resources"]
                assert {"GPU": 0} | resources == {"GPU": 0} | pool.ray_resources, path


def test_the_trace_benchmarks_cluster_reads(shared):
    sizing = read_cluster(shared / "data" / "arrivals" / "cluster.yaml").sizing()
    assert (sizing.cpus, sizing.gpus) == (8000, 400)

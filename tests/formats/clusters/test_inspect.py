import json
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from fakecluster.analysis.sizing import concurrency_group
from fakecluster.cli.main import main
from fakecluster.cli.options import load_cluster, setting_options
from fakecluster.errors import InputError
from fakecluster.formats.source import Source
from fakecluster.spec.settings import ClusterSettings


def inspect(text, *arguments):
    return CliRunner().invoke(main, ["inspect", "-", *arguments], input=text)


@pytest.mark.parametrize(
    ("cpus", "gpus", "aws", "gce"),
    [
        (8, 0, ("minuscule", 128), ("minuscule-gce", 128)),
        (9, 0, ("tiny", 32), ("tiny-gce", 32)),
        (32, 0, ("tiny", 32), ("tiny-gce", 32)),
        (33, 0, ("small", 16), ("small-gce", 16)),
        (128, 0, ("small", 16), ("small-gce", 16)),
        (129, 0, ("medium", 6), ("medium-gce", 6)),
        (512, 0, ("medium", 6), ("medium-gce", 6)),
        (513, 0, ("large", 8), ("large-gce", 8)),
        (1024, 0, ("large", 8), ("large-gce", 8)),
        (1025, 0, ("enormous", 1), ("enormous-gce", 1)),
        (6, 0.125, ("small-gpu", 8), ("gpu-gce", 32)),
        (2000, 2, ("small-gpu", 8), ("gpu-gce", 16)),
        (8, 7, ("small-gpu", 8), ("gpu-gce", 8)),
        (8, 8, ("small-gpu", 8), ("gpu-gce", 4)),
        (8, 9, ("large-gpu", 4), ("gpu-gce", 4)),
    ],
)
def test_totals_fall_in_the_release_tests_groups(cpus, gpus, aws, gce):
    groups = [concurrency_group(cpus, gpus, cloud) for cloud in ("aws", "gce")]
    assert [(group.name, group.limit) for group in groups] == [aws, gce]


def test_json_has_the_documented_shape(samples):
    assert json.loads(inspect(samples["kuberay"], "--json").stdout) == {
        "format": "kuberay",
        "head": {"resources": {"CPU": 0, "memory": 4 * 2**30}},
        "pools": {
            "gpu.spot": {"resources": {"CPU": 8, "GPU": 1, "memory": 10**9}, "min": 1, "max": 4}
        },
        "totals": {"cpus": 32, "gpus": 4},
        "concurrency_group": {"name": "small-gpu", "limit": 8},
    }


def test_the_table_sizes_machines_not_what_ray_is_told(samples):
    lines = inspect(samples["launcher"], "--cloud", "gce").stdout.splitlines()
    assert lines[3].split() == ["head", "(head)", "1", "1", "0", "0", "m5.xlarge"]
    assert lines[6:8] == [
        "Machines at most:   36 CPU, 4 GPU",
        "Concurrency group:  gpu-gce (limit 8)",
    ]


@pytest.mark.parametrize(
    ("node_type", "warning"),
    [
        ("{resources: {CPU: 1}}", "is unbounded"),
        ("{resources: {CPU: 1}, max_workers: 1, node_config: {InstanceType: z9.vast}}", "z9.vast"),
    ],
)
def test_without_a_bound_or_a_size_there_are_no_totals(node_type, warning):
    result = inspect(f"available_node_types: {{w: {node_type}}}", "--json")
    report = json.loads(result.stdout)
    assert report["totals"] == {"cpus": None, "gpus": None}
    assert report["concurrency_group"] == {"name": "small", "limit": 16}
    assert result.exit_code == 0 and warning in result.stderr


def test_names_stay_text_in_the_table():
    result = inspect(r'available_node_types: {"[/red]:smile:\e[2J": {resources: {CPU: 1}}}')
    assert r"[/red]:smile:\u001b[2J" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"), [((), "<stdin>:1:23: "), (("--var", "N"), "write NAME=VALUE")]
)
def test_bad_input_exits_with_2_and_prints_only_to_stderr(arguments, message):
    result = inspect("worker: {maxReplicas: $N}", "--json", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_help_imports_neither_ray_nor_the_readers():
    program = (
        "import sys; from fakecluster.cli.main import main;"
        "main(['inspect', '--help'], standalone_mode=False);"
        "print(sorted({'ray', 'yaml'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.endswith("[]\n")


def test_run_options_reach_the_spec():
    @click.command()
    @setting_options(ClusterSettings)
    def command(settings):
        text = "available_node_types: {a: &a {resources: {CPU: 1}}, b: *a}"
        spec = load_cluster(Source("f", text), settings).spec
        print(spec.autoscaler, [pool.boot_s for pool in spec.pools], settings["seed"])

    arguments = ["--boot", "b=8m", "--boot", "90s", "--autoscaler", "v1", "--seed", "7"]
    assert CliRunner().invoke(command, arguments).stdout == "v1 [90.0, 480.0] 7\n"
    assert "not a duration" in CliRunner().invoke(command, ["--boot", "soon"]).stderr


def test_a_boot_time_for_an_unknown_pool_gets_a_suggestion(samples):
    with pytest.raises(InputError, match=r'--boot: .* Did you mean "gpu\.spot"'):
        load_cluster(Source("f", samples["launcher"]), {"boot_s": {"gpu.spt": 5}})

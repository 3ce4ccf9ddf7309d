"""What docs/changing-ray.md promises of tests/autoscaler."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

import pytest
import ray

from fakecluster.rayside.versions import release

SUITE = pathlib.Path(__file__).parent / "autoscaler"
BENCHMARK = SUITE.parents[1] / "benchmarks" / "mutation" / "run.py"


def run(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})


def run_pytest(*arguments, **variables):
    return run("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, **variables).stdout


def test_every_case_is_in_exactly_one_half_by_keyword_and_by_option():
    def cases(*flags):
        return {line for line in run_pytest(SUITE, "--co", *flags).splitlines() if "::" in line}

    v1, v2 = cases("-k", "v1"), cases("-k", "v2")
    assert (v1 & v2, cases() - v1 - v2) == (set(), set())
    assert [cases(f"--fakecluster-autoscaler={half}") for half in ("v1", "v2")] == [v1, v2]
    assert min(len(v1), len(v2)) > 100


@pytest.fixture
def edited_ray(tmp_path):
    """Makes a Ray whose autoscaler has one edit, and returns the PYTHONPATH that finds it."""

    def edit(path, old, new):
        installed = pathlib.Path(ray.__file__).parent
        (tmp_path / "ray").mkdir()
        for entry in installed.iterdir():
            if entry.name != "autoscaler":
                (tmp_path / "ray" / entry.name).symlink_to(entry)
        folder = shutil.copytree(installed / "autoscaler", tmp_path / "ray" / "autoscaler")
        source = (folder / path).read_text()
        assert old in source
        (folder / path).write_text(source.replace(old, new))
        return str(tmp_path)

    return edit


def test_a_failure_names_the_behaviour_both_values_the_status_and_its_replay(edited_ray):
    path = edited_ray(
        "v2/scheduler.py", "if cur_count < min_count:", "if cur_count + 1 < min_count:"
    )
    case = f"{SUITE}/test_minimums_and_maximums.py::test_a_lost_node_of_the_minimum_is_replaced"
    report = run_pytest(case, PYTHONPATH=path)
    assert report.splitlines()[-1].startswith("1 failed, 1 passed")
    for part in (
        "A lost node of the minimum is replaced (v2).",
        "expected: {0: 3, 15: 1}",
        "got: {0: 3}",
        "Pending Demands:",
        "::test_a_lost_node_of_the_minimum_is_replaced[v2]' --fakecluster-seed=0",
    ):
        assert part in report
    assert report.count("Ray's autoscaler has been changed: its files in") == 1


DAY = """
from fakecluster import FakeCluster, Pool
for version in ("v1", "v2", "v2"):
    with FakeCluster([Pool("cpu")], autoscaler=version) as cluster:
        cluster.advance(200)
        print(cluster._cluster.session.autoscaler.ticks < 10)
"""


@pytest.mark.parametrize(
    ("path", "old", "new", "skips"),
    [
        ("_private/aws/node_provider.py", "import copy", "import copy, abc", "True True True"),
        ("_private/util.py", "import copy", "# A remark\nimport copy", "True True True"),
        ("v2/scheduler.py", "        Args:", "        Arguments:", "True True True"),
        ("v2/scheduler.py", "cur_count < min_count", "min_count > cur_count", "True False False"),
        ("_private/util.py", "import copy", "import copy, abc", "False False False"),
    ],
)
def test_only_changed_code_that_takes_part_ends_short_cuts(edited_ray, path, old, new, skips):
    result = run("-W", "always", "-c", DAY, PYTHONPATH=edited_ray(path, old, new))
    assert result.stdout.split() == skips.split()
    assert result.stderr.count("Warning: Ray's autoscaler has been changed") == ("False" in skips)


def test_a_private_name_that_only_tick_skipping_reads_may_be_renamed(edited_ray):
    path = edited_ray("v2/autoscaler.py", "_ray_stop_errors_queue", "_stop_errors")
    report = run_pytest(SUITE / "test_idle_nodes.py", "-k", "first_tick and v2", PYTHONPATH=path)
    assert report.splitlines()[-1].startswith("2 passed")


def test_a_renamed_target_of_a_patch_is_an_error_that_names_it(edited_ray):
    path = edited_ray("_private/autoscaler.py", "self.update_interval_s", "self.pause_s")
    report = run_pytest(SUITE / "test_idle_nodes.py", "-x", "-k", "v1", PYTHONPATH=path)
    assert (
        "must replace ray.autoscaler._private.autoscaler.StandardAutoscaler.update_interval_s"
        in report
    )


def test_the_benchmark_tells_a_caught_change_from_one_that_survives():
    pytest.importorskip("coverage")
    changes = "`new_count > max_workers` -> `new_count (<|>)= max_workers"
    case = "test_each_pool_starts_at or test_new_work_starts"
    suite = [SUITE / "test_minimums_and_maximums.py", SUITE / "test_idle_nodes.py", "-k", case]
    lines = run(BENCHMARK, "--match", changes, "--", *suite).stdout.splitlines()
    assert [line.partition(".py:")[0] for line in lines] == [
        "2 possible changes",
        "survived     _private/autoscaler",
        "v1: 1 caught, 1 survived, 0 not reached",
        "Caught 1 of 2.",
    ]


@pytest.mark.skipif(release() != (2, 61), reason="the fixes are undone in Ray 2.61")
def test_every_fix_can_be_undone_and_the_benchmark_catches_one():
    pytest.importorskip("coverage")
    every = "import regressions as r; [x.statement_lines for x in r.regressions()]"
    assert run("-c", every, PYTHONPATH=str(BENCHMARK.parent)).stderr == ""
    suite = [SUITE / "test_kuberay_provider.py", "-k", "below_the_minimum"]
    result = run(BENCHMARK, "--regressions", "--match", "v2 writes replicas", "--", *suite)
    assert result.stdout.splitlines()[-1] == "Caught 1 of 1."


HASTY = ("v2/scheduler.py", "idle_timeout_s * s_to_ms", "idle_timeout_s")  # idle nodes go at once
AGAINST = ("-m", "fakecluster", "fuzz", "--autoscaler", "v2", "--against", sys.executable)


def test_two_equal_rays_do_not_differ(edited_ray):
    path = edited_ray("v2/scheduler.py", "cur_count < min_count", "min_count > cur_count")
    result = run(*AGAINST, "--cases", "3", PYTHONPATH=path)
    assert (result.returncode, "differ in 0 of 3 cases" in result.stdout) == (0, True)


def test_a_change_is_measured_and_its_example_fails_only_with_it(edited_ray, tmp_path):
    path = edited_ray(*HASTY)
    result = run(*AGAINST, "--cases", "2", "--json", PYTHONPATH=path)
    found = json.loads(result.stdout)
    assert (result.returncode, found["differing"]) == (1, {"v2": 1})
    assert found["node_hours"]["installed"] < found["node_hours"]["other"]
    (example := tmp_path / "example" / "test_example.py").parent.mkdir()
    example.write_text(found["test"])
    verdicts = (run_pytest(example, PYTHONPATH=each).splitlines()[-1] for each in (path, ""))
    assert [verdict[:8] for verdict in verdicts] == ["1 failed", "1 passed"]


def test_compare_says_what_another_ray_changes_for_a_workload(edited_ray, tmp_path):
    (tmp_path / "work.yaml").write_text("jobs: [{name: a, duration: 1m}]")
    words = ["-m", "fakecluster", "compare", "--pool", "cpu:CPU=1", "--autoscaler", "v2"]
    words += ["--workload", tmp_path / "work.yaml", "--ray", f"{sys.executable},installed"]
    assert "against " + sys.executable + ": the same decisions." in run(*words).stdout
    _, row = json.loads(run(*words, "--json", PYTHONPATH=edited_ray(*HASTY)).stdout)
    change = row["against_first_ray"]
    assert (change["differing_runs"], change["mean_wait_change_s"]) == (1, 0)
    assert change["node_hours_change"] == pytest.approx(-2 * 300 / 3600, abs=0.002)  # and the head
    assert "only installed: node_draining cpu-1" in change["first_difference"]

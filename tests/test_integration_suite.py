"""What docs/changing-ray.md promises of tests/autoscaler."""

import os
import pathlib
import shutil
import subprocess
import sys

import pytest
import ray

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

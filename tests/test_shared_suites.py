"""Ray's own end-to-end test, and the plain-Ray conformance cases, unchanged in an empty folder."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.shared


def summary_of(folder, *flags, switch=("--fakecluster",)):
    command = [sys.executable, "-m", "pytest", "-q", *switch, *flags]
    # A sandbox sets some of Ray's variables; a user has none of them.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()[-1]


@pytest.fixture
def end_to_end(shared, tmp_path):
    [source] = shared.glob("seeds/004_*.txt")
    shutil.copyfile(source, tmp_path / "test_e2e.py")
    return tmp_path


@pytest.mark.parametrize("flags", [(), ("-n", "2")], ids=["serial", "xdist"])
def test_rays_end_to_end_file_passes(end_to_end, flags):
    assert summary_of(end_to_end, *flags).startswith("9 passed")


@pytest.mark.real_ray
@pytest.mark.timeout(600)
def test_rays_end_to_end_file_passes_on_the_real_backend(end_to_end):
    assert summary_of(end_to_end, "--fakecluster-backend=real", "-n", "2").startswith("9 passed")


def test_the_conformance_cases_pass(shared, tmp_path):
    for source in shared.glob("conformance/test_*.py"):
        shutil.copyfile(source, tmp_path / source.name)
    assert "skipped" not in summary_of(tmp_path)


@pytest.mark.parametrize("folder", ["rules", "fatal"])
def test_the_cases_of_rays_rules_pass(shared, tmp_path, folder):
    for source in shared.glob(f"cases/{folder}/*.py"):
        shutil.copyfile(source, tmp_path / source.name)
    assert "skipped" not in summary_of(tmp_path, "--timeout=60")


def test_what_stopped_other_projects_passes(shared, tmp_path):
    shutil.copytree(shared / "cases" / "projects", tmp_path, dirs_exist_ok=True)
    assert "skipped" not in summary_of(tmp_path, "--timeout=60")


@pytest.mark.parametrize("step", [1, -1], ids=["forwards", "backwards"])
def test_the_neighbours_pass_in_any_order(shared, tmp_path, step):
    shutil.copytree(shared / "cases" / "neighbours", tmp_path, dirs_exist_ok=True)
    files = sorted(path.name for path in tmp_path.glob("*.py"))[::step]
    assert "skipped" not in summary_of(tmp_path, *files, switch=())


PROCESSES = "collector http_clients imported_twice jobs leaks native_threads order own_state"
PROCESSES += " plain_pickle requirements slow_child time_budget trainers memory"
ANSWERS = "repeats script_sizes_its_node serve_scripts unittest_versions"
ANSWERS += " old_ray one_scenario placeholders skipped_rounds"
ANSWERS += " resizing resizing_commands quota evidence pastes wrapped_pastes fixed_cluster_pastes"
ANSWERS += " review service_edits what_the_file_says operator_refusals serve_schema"
ANSWERS += " prices workloads history limits long_saved_run"
# test_growth.py times its work, so it is the row `growth` of benchmarks/speed.py.
ANSWERS += " traffic traffic_is_exact llm_traffic head_and_causes"


@pytest.mark.parametrize("name", PROCESSES.split())
def test_a_test_gets_real_rays_verdict(shared, tmp_path, name):
    shutil.copytree(shared / "cases" / "processes", tmp_path, dirs_exist_ok=True)
    assert "skipped" not in summary_of(tmp_path, "--timeout=150", f"test_{name}.py")


@pytest.mark.parametrize("name", ANSWERS.split())
def test_a_command_gives_the_right_answer(shared, tmp_path, name):
    shutil.copytree(shared / "cases" / "answers", tmp_path, dirs_exist_ok=True)
    assert "skipped" not in summary_of(tmp_path, "--timeout=150", f"test_{name}.py", switch=())


def test_files_run_as_they_are_deployed(shared, tmp_path):
    shutil.copytree(shared / "cases" / "files", tmp_path, dirs_exist_ok=True)
    assert summary_of(tmp_path, "--timeout=60", switch=()).startswith("35 passed")


def test_the_cases_of_rays_libraries_pass(shared, tmp_path):
    shutil.copytree(shared / "cases" / "libraries", tmp_path, dirs_exist_ok=True)
    assert summary_of(tmp_path, "--timeout=60").startswith("13 passed")

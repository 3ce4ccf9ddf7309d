"""Both backends give a worker the path that plain Ray does, which lacks the tests' own folder."""

import subprocess
import sys

import pytest

PROGRAM = """
import ray

class Marker: ...

def test_a_task_uses_a_class_of_this_module():
    ray.init(num_cpus=1, include_dashboard=False)
    assert ray.get(ray.remote(lambda: Marker.__name__).remote()) == "Marker"
"""


@pytest.mark.parametrize("backend", ["simulated", pytest.param("real", marks=pytest.mark.real_ray)])
def test_a_test_module_in_a_subfolder_reaches_workers_only_in_a_package(tmp_path, backend):
    def output():
        command = [
            sys.executable,
            "-m",
            "pytest",
            "--fakecluster",
            "--fakecluster-backend",
            backend,
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_own.py").write_text(PROGRAM)
    assert "No module named 'test_own'" in output()
    (tmp_path / "tests/__init__.py").touch()
    assert "1 passed" in output()

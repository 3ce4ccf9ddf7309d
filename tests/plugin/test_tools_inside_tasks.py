import json
import subprocess
import sys

import pytest

PROGRAM = """
import ray
from fakecluster import FakeCluster, Pool

@ray.remote
def double(number):
    {first_line}
    return 2 * number

with FakeCluster([Pool("cpu")]):
    print("result", ray.get(double.remote(21)))
"""


def python(folder, *arguments, typed=None):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, input=typed, capture_output=True, text=True, check=True
    )


def test_pdb_stops_inside_a_task(tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM.format(first_line="breakpoint()"))
    output = python(tmp_path, "job.py", typed="p number + 100\ncontinue\n").stdout
    assert "(Pdb) 121" in output
    assert "result 42" in output


def test_coverage_sees_the_lines_of_a_task(tmp_path):
    pytest.importorskip("coverage")
    (tmp_path / "job.py").write_text(PROGRAM.format(first_line="number += 0"))
    python(tmp_path, "-m", "coverage", "run", "--include=job.py", "job.py")
    python(tmp_path, "-m", "coverage", "json")
    report = json.loads((tmp_path / "coverage.json").read_text())["files"]["job.py"]
    assert {7, 8} <= set(report["executed_lines"])

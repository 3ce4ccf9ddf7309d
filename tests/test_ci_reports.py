"""`.ci/reports.py`, on reports that pytest really wrote."""

import pathlib
import subprocess
import sys

import pytest

SCRIPT = pathlib.Path(__file__).parents[1] / ".ci" / "reports.py"
TESTS = """
import os, pytest

@pytest.mark.parametrize("job", ["a/b.py::c", "second"])
def test_in_one_job(job):
    if job != os.environ["JOB"]:
        pytest.skip()

class TestRaces:
    def test_fails_once(self):
        assert os.environ["JOB"] == "second"

@pytest.mark.xfail
def test_known_fault():
    assert False
"""


@pytest.fixture
def verdict(pytester, monkeypatch):
    pytester.makepyfile(**{"tests/test_jobs": TESTS})

    def after(*jobs):
        for number, job in enumerate(jobs):
            monkeypatch.setenv("JOB", job)
            pytester.runpytest("-pno:asyncio", f"--junitxml={number}.xml")
        collected = pytester.runpytest("-pno:asyncio", "--collect-only", "-q", "-rs").stdout.str()
        command = [sys.executable, SCRIPT, *pytester.path.glob("*.xml")]
        result = subprocess.run(command, input=collected, capture_output=True, text=True)
        return result.returncode, result.stdout.splitlines()

    return after


def test_a_test_that_failed_once_is_named(verdict):
    assert verdict("a/b.py::c", "second") == (
        0,
        [
            "Needed a second run: 1 of 4 tests",
            "  tests/test_jobs.py::TestRaces::test_fails_once",
            "Ran in no job: 0 of 4 tests",
        ],
    )


def test_a_test_or_a_module_that_every_job_skips_fails_the_run(verdict, pytester):
    pytester.makepyfile(test_absent="import pytest\npytest.importorskip('absent_package')")
    code, lines = verdict("second")
    assert (code, lines[1]) == (1, "Ran in no job: 2 of 4 tests")
    assert "test_absent.py" in lines[2]
    assert lines[3] == "  tests/test_jobs.py::test_in_one_job[a/b.py::c]"

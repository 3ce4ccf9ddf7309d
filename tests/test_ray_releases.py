"""What a user meets on a Ray that is older or newer than those that we test."""

import os
import subprocess
import sys

import pytest

from fakecluster import FakeCluster, FakeClusterError, NotSimulated, Pool

TESTS = """
import pytest
from fakecluster import Pool

@pytest.mark.parametrize("turn", range(4))
@pytest.mark.fakecluster([Pool("cpu")])
def test_it(fake_cluster, turn):
    pass
"""
PYTEST = ("-m", "pytest", "-q", "-p", "no:cacheprovider")


@pytest.fixture
def python_with(tmp_path):
    """Runs Python in a folder that holds TESTS, with these files ahead of those installed."""

    def run(files, *arguments):
        for name, text in {**files, "test_it.py": TESTS}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        env = {**os.environ, "PYTHONPATH": str(tmp_path)}
        result = subprocess.run(
            [sys.executable, *arguments],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=env,
        )
        return result.stdout + result.stderr

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        ("-c", "from fakecluster import *; FakeCluster([Pool('cpu')]).__enter__()"),
        ("-c", "from fakecluster import *; FakeCluster(backend='real').__enter__()"),
        PYTEST,
        (*PYTEST, "--fakecluster"),
        ("-m", "fakecluster", "demo"),
        ("-m", "fakecluster", "fuzz"),
    ],
)
def test_an_old_ray_is_refused_before_any_of_it_is_imported(python_with, arguments):
    old = {"ray/__init__.py": "raise ImportError", "ray/_version.py": 'version = "2.49.2"'}
    output = python_with(old, *arguments)
    assert "but Ray 2.49.2 is installed" in output and "ImportError" not in output


@pytest.mark.parametrize("flags", [(), ("--fakecluster",), ("-n2",), ("-n2", "--fakecluster")])
def test_a_newer_ray_gets_one_warning_in_a_session(python_with, flags):
    if "-n2" in flags:
        pytest.importorskip("xdist")
    newer = "from fakecluster.rayside import versions; versions.installed = lambda: '2.99.0'"
    output = python_with({"newer.py": newer}, *PYTEST, "-p", "newer", *flags)
    assert "4 passed, 1 warning in" in output and "Ray 2.99.0 may differ" in output


def test_a_refusal_names_a_release_that_is_untested(monkeypatch):
    import ray

    monkeypatch.setattr("fakecluster.rayside.versions.installed", lambda: "3.1.0.dev0")
    monkeypatch.setattr(FakeClusterError, "release_note", "")  # so that it is put back
    monkeypatch.setenv("FAKECLUSTER_WARNED_OF_RAY", "")
    with (
        pytest.warns(UserWarning, match="tested on Ray 2.52 to"),
        FakeCluster([Pool("cpu")]),
        pytest.raises(NotSimulated, match=r"Ray 3\.1\.0\.dev0 may differ"),
    ):
        ray.get(ray.remote(runtime_env={"conda": "other"})(lambda: 1).remote())

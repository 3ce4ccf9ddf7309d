"""A kept run is used again only if nothing that it depends on has changed."""

import dataclasses
import json
import os
import subprocess
import sys
import sysconfig

import pytest

from fakecluster import InputError
from fakecluster.formats.clusters import cluster_source
from fakecluster.tools.replay.many import run_many
from fakecluster.tools.replay.scenario import Scenario, read_work

SCRIPT = """
import os, pathlib, time, ray, helper
seconds = helper.SECONDS + int(pathlib.Path("more.txt").read_text()) + int(os.environ["MORE"])
ray.get(ray.remote(lambda: time.sleep(seconds)).remote())
"""


@pytest.fixture
def scenario(write_cluster, folder):
    (folder / "work.yaml").write_text("jobs: [{name: a, duration: 1m}]")
    return Scenario(cluster=cluster_source(write_cluster()), workload=read_work("work.yaml"))


@pytest.fixture
def bare_python(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    return str(folder / "venv/bin/python")


def test_a_run_has_its_own_environment(scenario, folder):
    def with_variables(**variables):
        return dataclasses.replace(scenario, environment={**os.environ, **variables})

    hasty = with_variables(RAY_AUTOSCALER_RECONCILE_RAY_INSTALL_STATUS_TIMEOUT_S="20")
    [plain] = run_many([scenario], keep=folder / "kept")
    results = run_many([with_variables(EDITOR="ed"), hasty], keep=folder / "kept")
    assert results[0] == plain != results[1]
    assert len(list((folder / "kept").iterdir())) == 2


def test_a_scripts_modules_files_and_variables_count(write_cluster, folder, cli, monkeypatch):
    def compared():
        words = ("compare", write_cluster(), "--workload", "main.py", "--keep", "kept", "--json")
        result = cli(*words)
        return json.loads(result.stdout)[0]["makespan_s"], "resuming" in result.stderr

    for name, text in {"main.py": SCRIPT, "helper.py": "SECONDS = 1", "more.txt": "0"}.items():
        (folder / name).write_text(text)
    monkeypatch.setenv("MORE", "0")
    first_s, _ = compared()
    assert compared() == (first_s, True)
    (folder / "helper.py").write_text("SECONDS = 11")
    assert compared() == (pytest.approx(first_s + 10), False)
    (folder / "more.txt").write_text("20")
    assert compared() == (pytest.approx(first_s + 30), False)
    monkeypatch.setenv("MORE", "40")
    assert compared() == (pytest.approx(first_s + 70), False)


def test_another_python_needs_only_the_dependencies(scenario, folder, bare_python):
    elsewhere = dataclasses.replace(scenario, python=bare_python)
    with pytest.raises(InputError, match="venv/bin/python: there is no module"):
        run_many([elsewhere])

    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "ours.pth").write_text(sysconfig.get_path("purelib"))
    here, there = run_many([scenario, elsewhere])
    assert here == there
    assert there["summary"]["launches"] == 1

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from fakecluster.tools.replay import many

TWO_BURSTS = "jobs: [{name: a, duration: 1m}, {name: b, at: 8m, duration: 1m}]"
COMPARE = ("compare", "cluster.yaml", "--workload", "work.yaml")
TIMEOUTS = ("--set", "idle_timeout_minutes=1,10")


def test_a_longer_timeout_costs_more_and_waits_less(write_cluster, folder, cli, run):
    write_cluster({"=1+1": {"CPU": 4}}, name="=cluster.yaml")
    write_cluster({"=1+1": {"CPU": 4}})
    alone = run(TWO_BURSTS, "--price", "=1+1=2", "--autoscaler", "v1")
    result = cli(
        *("compare", "=cluster.yaml", "--workload", "work.yaml", *TIMEOUTS, "--price", "=1+1=2"),
        *("--autoscaler", "v1,v2", "--json", "--csv", "rows.csv", "--processes", "1"),
        *("--expect", "launches==1"),
        exits=1,
    )

    rows = json.loads(result.stdout)
    settings = [(r["settings"]["autoscaler"], r["settings"]["idle_timeout_minutes"]) for r in rows]
    assert settings == [("v1", 1), ("v1", 10), ("v2", 1), ("v2", 10)]
    for short, long in (rows[:2], rows[2:]):
        assert short["cost_usd"] < long["cost_usd"]
        assert short["jobs"][1]["wait_s"] >= 60 > long["jobs"][1]["wait_s"]
    assert all(rows[0][key] == alone[key] for key in alone.keys() & rows[0]["spread"].keys())
    assert rows[0]["jobs"] == alone["jobs"]
    assert result.stderr.count("Expected launches==1") == 2

    table = list(csv.reader((folder / "rows.csv").read_text().splitlines()))
    assert "node_seconds.=1+1" in table[0]
    assert [cell for row in table for cell in row if cell.startswith("=")] == []
    assert len(table) == 5


def test_a_key_given_twice_keeps_both_values(write_cluster, folder, cli):
    write_cluster()
    (folder / "work.yaml").write_text(TWO_BURSTS)
    result = cli(
        *(*COMPARE, "--set", "max_workers=1", "--set", "max_workers=2,1"),
        *("--boot", "10s", "--boot", "1m", "--json", "--processes", "1"),
    )
    settings = [row["settings"] for row in json.loads(result.stdout)]
    tried = [(each["max_workers"], each["boot_s"]) for each in settings]
    assert tried == [(1, 10), (1, 60), (2, 10), (2, 60)]


def test_an_interrupted_comparison_resumes_and_seeds_spread(
    write_cluster, folder, cli, monkeypatch
):
    write_cluster()
    (folder / "work.yaml").write_text(TWO_BURSTS + "\nfaults: [{kind: boot_jitter, max_extra: 50}]")
    locally, asked = many._Locally.finish, []

    def interrupted_once(place, scenarios):
        asked.append(len(scenarios))
        with contextlib.closing(locally(place, scenarios)) as finished:
            for each in finished:
                yield each
                if len(asked) == 1:
                    raise KeyboardInterrupt

    monkeypatch.setattr(many._Locally, "finish", interrupted_once)
    assert "1 of 3 runs are kept" in cli(*COMPARE, "--seeds", "3", exits=130).stderr
    [row] = json.loads(cli(*COMPARE, "--seeds", "3", "--json").stdout)

    assert asked == [3, 2]
    makespans_s = [each["makespan_s"] for each in row["runs"]]
    spread = row["spread"]["makespan_s"]
    assert spread["min"] == min(makespans_s) < max(makespans_s) == spread["max"]
    assert row["makespan_s"] == pytest.approx(sum(makespans_s) / 3)
    assert list((folder / "cache").rglob("*.json")) == []


def test_a_killed_comparison_leaves_no_process(write_cluster, folder):
    write_cluster()
    (folder / "spin.py").write_text("open('started', 'w').close()\nwhile True:\n    pass\n")
    command = [sys.executable, "-m", "fakecluster", *COMPARE[:3], "spin.py"]
    with subprocess.Popen(command) as parent:
        while not (folder / "started").exists() and parent.poll() is None:
            time.sleep(0.05)
        [child] = psutil.Process(parent.pid).children()
        os.kill(parent.pid, signal.SIGKILL)

    def is_gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 30
    while not is_gone() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert is_gone()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--autoscaler", "v1,v3"], "v3"),
        (["--set", "idle_timeout_minutes=1,soon"], "soon"),
        (["--boot", "gpu=1m"], 'no pool "gpu"'),
        (["--seeds", "99999"], "limit"),
        (["--address", "nonsense"], "HOST:PORT"),
    ],
)
def test_a_bad_option_is_refused_before_any_run(write_cluster, folder, cli, options, words):
    write_cluster()
    (folder / "work.yaml").write_text(TWO_BURSTS)
    assert words in cli(*COMPARE, *options, exits=2).stderr


@pytest.mark.real_ray
def test_a_real_two_node_cluster_gives_the_same_rows(write_cluster, folder):
    from fakecluster import FakeCluster, Pool

    write_cluster()
    (folder / "work.yaml").write_text(TWO_BURSTS + "\nfaults: [{kind: boot_jitter, max_extra: 50}]")

    def rows(*options):
        command = [sys.executable, "-m", "fakecluster", *COMPARE, *TIMEOUTS]
        command += ["--price", "cpu=1", "--json", *options]
        return json.loads(subprocess.check_output(command, timeout=240))

    nodes = {"pools": [Pool("worker", min_workers=1)], "head_resources": {"CPU": 1}}
    with FakeCluster(**nodes, autoscaler=None, backend="real") as cluster:
        import ray

        spread = rows("--address", cluster.address)
        assert len(ray.nodes()) == 2
        assert len(ray._private.state.jobs()) == 2  # this test's, and the comparison's
    assert spread == rows()
    assert len(spread) == 2

"""Each setting acts, and is spelled alike, on the command line and in Python."""

import json

import pytest

from fakecluster import FakeCluster, InputError
from fakecluster.spec.settings import ClusterSettings

TWO_IN_TURN = "jobs: [{name: a, duration: 100s}, {name: b, duration: 100s, needs: [a]}]"
TRAINING = "jobs: [{name: t, training: {ranks: 2, steps: 10, compute: 1s}}]"


@pytest.mark.parametrize(("work", "workers"), [(TWO_IN_TURN, 2), (TRAINING, 1)])
def test_each_declared_job_waits_for_its_workers_to_start(write_cluster, run, work, workers):
    write_cluster()
    slow = run(work, "--worker-start", "00:05:00")
    assert slow["makespan_s"] == pytest.approx(run(work)["makespan_s"] + 300 * workers)


MANIFEST = """
kind: RayCluster
metadata: {name: NAME}
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2}
  headGroupSpec: {rayStartParams: {num-cpus: "0"}, template: {spec: {containers: [{name: ray}]}}}
  workerGroupSpecs:
    - groupName: cpu
      maxReplicas: $MOST
      idleTimeoutSeconds: 900
      rayStartParams: {num-cpus: "4"}
      template: {spec: {containers: [{resources: {limits: {cpu: 4}}}]}}
"""
FOUR_JOBS = "jobs: [{name: a, cpus: 4, duration: 100s, count: 4}]"


@pytest.fixture
def manifests(folder):
    names = ("one", "two")
    (folder / "ray.yaml").write_text("---".join(MANIFEST.replace("NAME", name) for name in names))
    (folder / "work.yaml").write_text(FOUR_JOBS)
    return "ray.yaml"


def rows_of(cli, *words):
    return json.loads(cli("compare", "--workload", "work.yaml", "--json", *words).stdout)


def test_compare_has_every_option_of_run(cli):
    def flags(command):
        lines = cli(command, "--help").stdout.splitlines()
        return {line.split()[0] for line in lines if line.startswith("  --")}

    assert len(flags("run")) > len(ClusterSettings.__annotations__)
    assert flags("run") <= flags("compare") & flags("recommend")


def test_any_setting_is_an_axis_and_beats_a_pools_own_timeout(manifests, cli):
    rows = rows_of(cli, manifests, "--var", "MOST=1,4", "--idle-timeout", "1m,00:05:00")
    tried = [(r["settings"]["variables.MOST"], r["settings"]["idle_timeout_s"]) for r in rows]
    assert tried == [("1", 60), ("1", 300), ("4", 60), ("4", 300)]
    assert [row["launches"] for row in rows] == [1, 1, 4, 4]
    assert rows[1]["end_s"] - rows[0]["end_s"] == 240


def test_compare_writes_each_rows_files(folder, cli):
    (folder / "work.yaml").write_text(TRAINING)
    outputs = ("--save", "runs", "--step-trace", "traces")
    rows = rows_of(cli, "--pool", "a:cpus=4", "--boot", "10s,1m", *outputs)
    saved = [json.loads((folder / f"runs/{n}.json").read_text())["end_s"] for n in (1, 2)]
    assert saved == [row["end_s"] for row in rows] != saved[::-1]
    assert sorted(path.name for path in (folder / "traces").iterdir()) == ["1", "2"]


def test_python_takes_what_the_flags_take(manifests):
    settings = {"variables": {"MOST": 3}, "overrides": {"cpu.min_workers": 2}, "cluster": "two"}
    with FakeCluster(config=manifests, boot_s={"cpu": 200}, **settings) as cluster:
        cluster.advance(190)
        assert cluster.nodes() == []
        cluster.advance(30)
        assert len(cluster.nodes()) == 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"variables": {}}, 'Fill it with variables={"MOST": VALUE}.'),
        ({"overrides": {"cpu.max_worker": 1}}, 'overrides={"cpu.max_worker": ...}: '),
        ({"boot_s": {"gpu": 1}}, 'boot_s=: There is no pool "gpu"'),
        ({"max_workers": 1, "overrides": {"max_workers": 2}}, "sets the same"),
        (
            {
                "overrides": {
                    "workerGroupSpecs.0.template.spec.containers.0.resources.limits.cpu": 8
                }
            },
            "outrank this key",
        ),
    ],
)
def test_an_error_in_python_names_no_flag(manifests, settings, words):
    with pytest.raises(InputError) as caught:
        FakeCluster(config=manifests, cluster="one", **{"variables": {"MOST": 3}, **settings})
    assert words in str(caught.value)
    assert "--" not in str(caught.value)


def test_a_pools_maximum_that_the_file_would_cap_is_refused(write_cluster, folder, cli, run):
    write_cluster(max_workers=2)
    assert run(FOUR_JOBS, "--set", "cpu.max_workers=4", "--max-workers", "4")["launches"] == 4
    refused = cli("run", "cluster.yaml", "work.yaml", "--set", "cpu.max_workers=4", exits=2)
    assert "Raise that too, with --set max_workers=4." in refused.stderr


def test_a_misspelt_keyword_gets_a_suggestion():
    with pytest.raises(TypeError, match='Did you mean "boot_s"'):
        FakeCluster(boot=5)

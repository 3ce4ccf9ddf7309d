"""Pods are packed onto machines, which are what is billed; and a RayJob ends its cluster."""

import json

import pytest

from fakecluster import FakeCluster, faults
from fakecluster.errors import InvariantViolation
from fakecluster.formats.clusters import read_cluster
from fakecluster.formats.run_file import read_run
from fakecluster.rayside import versions
from fakecluster.sim.world.kube.fleet import Fleet

from ....autoscaler.manifests import GPU, SMALL, may_grow

TYPE = "node.kubernetes.io/instance-type"
ON_FOUR_GPUS = {**GPU, "selector": {TYPE: "g5.12xlarge"}, "maxReplicas": 8}
A_DOLLAR_A_SECOND = ("--price", "g5.12xlarge=3600")


@pytest.fixture
def run(cli, tmp_path):
    def replay(cluster, count=1, *options, work=None, exits=0):
        path = tmp_path / ("main.py" if work else "work.yaml")
        path.write_text(work or f"jobs: [{{name: a, gpus: 1, duration: 1h, count: {count}}}]")
        return json.loads(cli("run", cluster, path, "--json", *options, exits=exits).stdout)

    return replay


def times_s(cluster, kind):
    return [event.time_s for event in cluster.events(kind)]


def test_one_pod_and_four_on_a_machine_cost_the_same_and_five_double(manifest, run):
    path = manifest(gpu=ON_FOUR_GPUS)
    one, four, five = (run(path, count, *A_DOLLAR_A_SECOND) for count in (1, 4, 5))
    assert one["cost_usd"] == one["node_seconds"]["gpu"] + 600  # and then empty for ten minutes
    assert one["cost_usd"] == pytest.approx(60 + 3600 + 60 + 600, abs=15)
    assert (four["cost_usd"], five["cost_usd"]) == (one["cost_usd"], 2 * one["cost_usd"])
    assert four["idle_cost_usd"] == one["cost_usd"] - 3600
    assert one["utilization"]["GPU"] == pytest.approx(3600 / (4 * one["cost_usd"]), abs=1e-5)


def test_a_flag_gives_the_type_and_the_saved_run_and_report_have_the_machines(
    manifest, run, tmp_path
):
    path = manifest(gpu={**GPU, "selector": {"karpenter.sh/capacity-type": "spot"}})
    files = ("--save", tmp_path / "run.json", "--report", tmp_path / "run.html")
    found = run(path, 2, "--machine", "gpu=g5.12xlarge", "--price", "gpu=3600", *files)
    assert found["cost_usd"] == found["node_seconds"]["gpu"] / 2 + 25
    assert found["machine_seconds"] == {"g5.12xlarge:spot": found["cost_usd"]}
    record = read_run(tmp_path / "run.json")
    assert [each.on for each in record.machines] == ["", *[record.fleet[0].name] * 2]
    assert "<td>g5.12xlarge:spot</td>" in (tmp_path / "run.html").read_text()


def test_a_fixed_cluster_is_packed_too(manifest, run):
    path = manifest(spec={"enableInTreeAutoscaling": False}, gpu={**ON_FOUR_GPUS, "replicas": 5})
    assert run(path, 1, *A_DOLLAR_A_SECOND)["cost_usd"] == 2 * 3600


def test_groups_share_a_machine_that_is_up_even_in_a_stockout(start):
    cluster = start(a={**ON_FOUR_GPUS, "minReplicas": 1}, b=ON_FOUR_GPUS)
    cluster.advance(100)
    cluster.inject(faults.Stockout("b"))
    cluster.inject(faults.SetReplicas("b", 4))
    cluster.advance(20)
    assert times_s(cluster, "node_alive") == [0, 60, 110, 110, 110]
    assert cluster.kubernetes().pod("b-4").phase == "Pending"
    assert "g5.12xlarge#1: holds a-1, b-1, b-2 and 1 more" in str(cluster.explain())


@pytest.mark.parametrize("fault", [faults.Preempt("gpu-2", 30), faults.Crash("gpu-2")])
def test_a_fault_takes_every_pod_of_the_machine(start, fault):
    cluster = start(gpu={**ON_FOUR_GPUS, "minReplicas": 8})
    cluster.advance(100)
    cluster.inject(fault)
    cluster.advance(31)
    assert [node.name for node in cluster.nodes()] == ["gpu-5", "gpu-6", "gpu-7", "gpu-8"]
    assert [event.node for event in cluster.events("machine_removed")] == ["g5.12xlarge#1"]


def test_a_launch_puts_off_the_cluster_autoscalers_removals(start):
    other = {"selector": {TYPE: "m5.xlarge"}}
    cluster = start(gpu={**ON_FOUR_GPUS, "replicas": 1}, cpu=other)
    cluster.advance(400)
    cluster.inject(faults.SetReplicas("cpu", 1))
    cluster.advance(650)
    assert times_s(cluster, "machine_removed") == [1000]


def test_the_system_has_its_share_of_a_machine(manifest, start):
    whole = {"limits": {"cpu": 4}, "selector": {TYPE: "m5.xlarge"}, "minReplicas": 1}
    file = read_cluster(manifest(cpu=whole))
    room = file.spec.packing["cpu"].machine_type.room
    assert (room["cpu"], room["memory"]) == (3920, 14162 * 2**20 * 1000)
    assert [code for code, _ in file.fatal] == ["unfit-pod"]
    assert not read_cluster(manifest(cpu=whole), reserved={"CPU": 0}).fatal
    with pytest.warns(Warning, match="stays Pending"):
        cluster = start(cpu=whole)
    cluster.advance(100)
    assert cluster.kubernetes().pod("cpu-1").phase == "Pending"


@pytest.mark.skipif(versions.release() < (2, 56), reason="Ray resizes no pods")
def test_a_pod_grows_only_as_far_as_its_machine_has_room(manifest, run, tmp_path, cli):
    small = {**SMALL, "minReplicas": 3, "maxReplicas": 3, "selector": {TYPE: "m5.2xlarge"}}
    path = manifest(annotations=may_grow("small"), small=small)
    (tmp_path / "w.yaml").write_text("jobs: [{name: a, duration: 10m, cpus: 4, count: 2}]")
    found = json.loads(
        cli("run", path, tmp_path / "w.yaml", "--json", "--price", "small=3600").stdout
    )
    assert found["makespan_s"] > 1200  # 4 + 4 + 1 CPUs do not fit, so they take turns
    assert found["cost_usd"] == found["end_s"]


def test_an_overfilled_machine_breaks_an_invariant(manifest, monkeypatch):
    monkeypatch.setattr(
        Fleet, "machine_with_room", lambda self, _: next(iter(self.machines.values()), None)
    )
    with (
        pytest.raises(InvariantViolation, match="machine_not_overfilled"),
        FakeCluster(config=manifest(gpu=ON_FOUR_GPUS)) as cluster,
    ):
        cluster.inject(faults.SetReplicas("gpu", 5))
        cluster.advance(1)


def test_check_notes_karpenters_evictions_and_review_prices_whole_machines(manifest, cli):
    old = manifest(gpu={**ON_FOUR_GPUS, "selector": {TYPE: "g5.12xlarge", "karpenter.sh/x": "y"}})
    assert "Karpenter evicts busy pods of" in cli("check", old, "--autoscaler", "v2").output
    new = manifest(gpu={**ON_FOUR_GPUS, "selector": {TYPE: "g5.xlarge"}})
    prices = ("--price", "g5.12xlarge=6", "--price", "g5.xlarge=1")
    comment = cli("review", old, new, *prices, "--markdown").stdout.replace("\\", "")
    assert "without the head goes from $12.00 an hour to $8.00 an hour" in comment
    assert "room on g5.xlarge" in comment


@pytest.fixture
def ray_job(manifest):
    def write(scales=True, **fields):
        group = {**GPU, "minReplicas": 1}
        path = manifest(spec={"enableInTreeAutoscaling": scales}, gpu=group)
        cluster = json.loads(path.read_text())
        job = {**cluster, "kind": "RayJob", "spec": {"rayClusterSpec": cluster["spec"], **fields}}
        path.write_text(json.dumps(job))
        return path

    return write


SHUTDOWN = {"shutdownAfterJobFinishes": True, "ttlSecondsAfterFinished": 300}
DELETE_WORKERS = {"policy": "DeleteWorkers", "condition": {"jobStatus": "SUCCEEDED"}}


@pytest.mark.parametrize(
    ("fields", "end_s", "workers"),
    [
        ({}, 3660, 1),
        (SHUTDOWN | {"activeDeadlineSeconds": 9999}, 3960, 0),
        (SHUTDOWN | {"scales": False}, 3900, 0),
        ({"scales": False, "deletionStrategy": {"deletionRules": [DELETE_WORKERS]}}, 3600, 0),
    ],
)
def test_a_rayjobs_cluster_ends_as_its_spec_says(ray_job, run, tmp_path, fields, end_s, workers):
    found = run(ray_job(**fields), 1, "--save", tmp_path / "run.json")
    assert (found["end_s"], found["final_workers"]) == (end_s, workers)
    assert found["node_seconds"] == {"headgroup": end_s, "gpu": end_s}


SCRIPT = """
import time, ray
try:
    ray.get(ray.remote(num_gpus=1)(lambda: time.sleep(3600)).remote())
except Exception:
    time.sleep(9999)
"""


@pytest.mark.parametrize(
    ("fields", "work", "end_s", "finished"),
    [({}, None, 3660, 1), (SHUTDOWN, None, 900, 0), (SHUTDOWN, SCRIPT, 900, 0)],
)
def test_a_late_rayjob_fails_and_runs_on_until_it_is_deleted(
    ray_job, run, fields, work, end_s, finished
):
    found = run(ray_job(activeDeadlineSeconds=600, **fields), work=work, exits=1)
    assert "activeDeadlineSeconds" in found["failure"]
    assert found["end_s"] == pytest.approx(end_s, abs=0.1)
    assert work or found["finished_jobs"] == finished

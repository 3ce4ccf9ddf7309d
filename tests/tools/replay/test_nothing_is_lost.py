"""What a workload or a cluster asks for happens, or else the run says that it did not."""

import json

import pytest

JOB = "jobs: [{name: a, duration: 10m}]\n"


@pytest.mark.parametrize(
    ("faults", "why"),
    [
        ("{kind: preempt, node: cpu-7, at: 5m}", "no such node"),
        ("{kind: crash, node: cpu-1, at: 5m}, {kind: crash, node: cpu-1, at: 6m}", "no such node"),
        ("{kind: stockout, at: 9h}", "the run had ended"),
    ],
)
def test_a_fault_that_never_happened_meets_no_expectation(write_cluster, run, faults, why):
    write_cluster()
    found = run(f"{JOB}faults: [{faults}]", "--expect", "makespan<1h", exits=1)
    assert (found["missed_faults"], found["failure"]) == (1, None)
    assert "never happened" in found["unmet_expectations"][0]
    assert any(why in note for note in found["notes"])


@pytest.mark.parametrize("pools", [["g5.2xlarge"], ["g5.2xlarge", "g5.xlarge"]])
def test_a_cap_on_resources_holds_over_all_pools(folder, run, pools):
    workers = [{"instance_type": name} for name in pools]
    config = {"head_node": {"instance_type": "m5.xlarge"}, "worker_nodes": workers}
    (folder / "cluster.yaml").write_text(json.dumps({**config, "max_resources": {"GPU": 2}}))
    found = run("jobs: [{name: a, duration: 30s, gpus: 1, count: 4}]", "--boot", "10s")
    assert (found["peak_workers"], found["finished_jobs"]) == (2, 4)


def test_a_tables_job_of_two_nodes_starts_again_when_a_fault_takes_one(folder, write_cluster, run):
    write_cluster()
    (folder / "jobs.csv").write_text("name,duration_s,nodes\ntrain,600,2\n")
    found = run("jobs: jobs.csv\nfaults: [{kind: crash, node: cpu-2, at: 5m}]", "--boot", "60s")
    [job] = found["jobs"]
    assert (found["peak_workers"], found["launches"], job["attempts"]) == (2, 3, 2)
    assert job["finish_s"] == job["start_s"] + 600
    assert job["wait_s"] == pytest.approx(2 * 60, abs=25)


def test_a_job_of_more_nodes_than_there_may_be_is_named(write_cluster, run):
    write_cluster()
    found = run("jobs: [{name: train, duration: 1, nodes: 3}]", exits=1)
    assert found["failure"].startswith('Can never start: job "train".')


def test_a_node_of_a_billion_gpus_is_refused(folder, cli):
    (folder / "work.yaml").write_text(JOB)
    result = cli("run", "work.yaml", "--pool", "gpu:GPU=1000000000", exits=2)
    assert "limit of 10,000 GPU a node" in result.output


def test_a_saved_status_that_repeats_a_paragraph_without_end_is_refused(
    folder, write_cluster, run, cli
):
    write_cluster()
    run(JOB, "--save", "run.json")
    saved = json.loads((folder / "run.json").read_text())
    statuses = saved["statuses"]
    statuses["changes"][-1]["text"] = [len(statuses["paragraphs"])] * 1000
    statuses["paragraphs"].append("x" * 100_000)
    (folder / "run.json").write_text(json.dumps(saved))
    assert "damaged" in cli("status", "run.json", exits=2).output

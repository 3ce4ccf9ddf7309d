"""Figures that would mislead are not given, and those given are the right ones."""

import json

import pytest

TWO_POOLS = {"cpu": {"CPU": 4}, "gpu": {"CPU": 4, "GPU": 2}}
ON_A_GPU = "jobs: [{name: a, gpus: 1, cpus: 1, duration: 1h}]"


def test_a_cost_is_not_expected_of_a_pool_that_ran_without_a_price(write_cluster, folder, cli):
    (folder / "work.yaml").write_text(ON_A_GPU)
    command = ("run", write_cluster(TWO_POOLS), "work.yaml", "--expect", "cost<60")
    assert "there is no price for gpu" in cli(*command, "--price", "cpu=1", exits=1).stderr
    cli(*command, "--price", "gpu=1")


def test_use_and_idle_cost_are_those_of_the_nodes_life(write_cluster, run):
    write_cluster(TWO_POOLS)
    found = run(ON_A_GPU, "--price", "gpu=3600")  # a dollar a second
    life_s = found["node_seconds"]["gpu"]
    assert found["idle_cost_usd"] == pytest.approx(life_s - 3600)
    assert found["utilization"]["GPU"] == pytest.approx(3600 / (2 * life_s), abs=0.01)


def test_a_fault_applies_where_its_pool_exists_and_a_failed_run_has_no_figures(
    write_cluster, folder, cli
):
    (folder / "work.yaml").write_text(f"{ON_A_GPU}\nfaults: [{{kind: stockout, pool: gpu}}]")
    files = write_cluster(TWO_POOLS), write_cluster({"big": TWO_POOLS["gpu"]}, name="other.yaml")
    result = cli("compare", *files, "--workload", "work.yaml", "--json", "--processes", 1, exits=1)
    failed, finished = json.loads(result.stdout)
    assert (failed["cost_usd"], failed["makespan_s"]) == (None, None)
    assert finished["makespan_s"] == pytest.approx(3665, abs=6)


def test_a_job_that_lost_its_node_is_not_said_never_to_have_started(write_cluster, folder, cli):
    faults = "[{kind: stockout, pool: gpu, at: 5m}, {kind: preempt, node: gpu-1, at: 10m}]"
    (folder / "work.yaml").write_text(f"{ON_A_GPU}\nfaults: {faults}")
    result = cli("run", write_cluster(TWO_POOLS), "work.yaml", "--autoscaler", "v1", exits=1)
    assert 'Started, lost its node, and cannot start again: job "a".' in result.output

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.sim.world.resources import Capacity
from fakecluster.tools.work import format_resources, parse_bundle, parse_task

GPU = {"resources": {"CPU": 4, "GPU": 1, "memory": 2**33}, "max_workers": 2}


@pytest.fixture
def explain(cli):
    def run(file, words, exits=0):
        return json.loads(cli("explain", file, *words.split(), "--json", exits=exits).stdout)

    return run


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_a_task_is_placed_one_tick_and_one_boot_later(explain, launcher, autoscaler):
    file = launcher({"cpu": {}, "gpu": GPU})
    answer = explain(file, f"--task GPU=1 --boot gpu=8m --autoscaler {autoscaler}")
    assert (answer["placed"], answer["placed_after_s"]) == (True, 485)
    assert answer["launches"] == [
        {"node": "gpu-1", "pool": "gpu", "launched_s": 5, "ready_s": 485, "terminated_s": None}
    ]


def test_a_trial_that_breaks_an_invariant_gives_no_answer(cli, launcher, monkeypatch):
    for check in ("fits", "seems_to_fit"):
        monkeypatch.setattr(Capacity, check, Capacity.could_hold)
    result = cli("explain", launcher({"gpu": GPU}), "--task", "CPU=4", "--count", 2, exits=1)
    assert (result.stdout, "has 4 CPU, but 8 are held" in result.stderr) == ("", True)


def test_work_that_fits_the_minimum_launches_nothing(cli, examples):
    text = cli("explain", examples / "raycluster.yaml", "--task", "CPU=2", "--count", 2).stdout
    assert "All placed at once (autoscaler v2, starting with 1 cpu)." in text
    assert "Nothing is launched." in text


def test_work_beyond_the_maximum_is_placed_in_part(explain, launcher):
    answer = explain(launcher({"gpu": GPU}), "--task GPU=1 --task CPU=1 --count 3", exits=1)
    assert [(each["placed"], each["wanted"]) for each in answer["work"]] == [(2, 3), (3, 3)]
    assert "max_workers=2" in answer["pending"][0]["cause"]["text"]
    assert answer["placed_after_s"] is None


def test_a_task_that_fits_no_pool_is_explained(cli, launcher):
    text = cli("explain", launcher({"gpu": GPU}), "--task", "memory=9GiB", exits=1).stdout
    assert "Never placed" in text and "no pool is large enough" in text


@pytest.mark.parametrize(("strategy", "nodes"), [("STRICT_PACK", 1), ("strict_spread", 3)])
def test_a_group_gets_the_nodes_that_its_strategy_needs(explain, launcher, strategy, nodes):
    answer = explain(launcher({"cpu": {}}), f"--bundle CPU=1 --count 3 --strategy {strategy}")
    assert len(answer["launches"]) == nodes
    assert answer["work"][0]["pools"] == {"cpu": 3}


def test_only_v2_launches_by_label(explain, launcher):
    file = launcher({"a": {"labels": {"zone": "a"}}, "b": {"labels": {"zone": "b"}}})
    for zone in "ab":
        assert explain(file, f"--task CPU=1 --label zone={zone}")["work"][0]["pools"] == {zone: 1}
    stuck = explain(file, "--task CPU=1 --label zone=c --autoscaler v1", exits=1)
    assert stuck["launches"] and not stuck["placed"]


def test_a_fixed_cluster_says_that_it_is_fixed(cli, manifest):
    file = manifest(version=None, replicas=1)
    result = cli("explain", file, "--task", "CPU=4", "--count", 2, exits=1)
    assert "1 of 2" in result.stdout and "autoscaling is off" in result.stderr


def test_the_trial_ends_when_the_cluster_keeps_evicting_the_work(explain, manifest):
    file = manifest(version="v1", numOfHosts=2, maxReplicas=1)
    assert "removed a node on which this work" in explain(file, "--bundle CPU=4")["notes"][0]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Give --task"),
        ("--count 2", "Give --task"),
        ("--task 4", "NAME=AMOUNT"),
        ("--task CPU=nan", "0.0001 up"),
        ("--task CPU=-1", "0.0001 up"),
        ("--task CPU=1,cpu=2", "twice"),
        ("--task GPU=1.5", "whole GPUs"),
        ("--task memory=lots", "8GiB"),
        ("--task object_store_memory=1", "lets no work"),
        ("--bundle CPU=0", "empty bundle"),
        ("--task CPU=1 --strategy PACK", "--bundle"),
        ("--task CPU=1 --label zone", "KEY=VALUE"),
        ("--task CPU=1 --count 10001", "limit of 10,000"),
    ],
)
def test_bad_work_is_refused(cli, words, complaint):
    assert complaint in cli("explain", "unread.yaml", *words.split(), exits=2).stderr


def test_a_task_has_one_cpu_by_default_and_a_bundle_none():
    assert parse_task("gpu=1, Memory=1GB") == {"CPU": 1, "GPU": 1, "memory": 10**9}
    assert parse_task("CPU=0,accelerator_type:L4=0.001") == {"accelerator_type:L4": 0.001}
    assert parse_bundle("GPU=1") == {"GPU": 1}


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([*"=,. -e019\x1b", "CPU=", "GPU=", "memory=", "GiB", "inf"])))
def test_any_text_is_refused_or_can_be_printed(parts):
    try:
        text = format_resources(parse_task("".join(parts)))
    except ValueError as error:
        text = str(error)
    assert text and text.isprintable()

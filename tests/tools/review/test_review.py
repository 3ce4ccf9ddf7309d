"""`fakecluster review`."""

import json
import threading
from pathlib import Path

import pytest
import yaml

from fakecluster.sim.kernel.real_waits import RealWaits
from fakecluster.tools.review.applying import CODES

GPU = {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 4}
POOLS = {"cpu": {"max_workers": 10}, "gpu": GPU}
PRICES = ("--price", "cpu=1", "--price", "gpu=3", "--price", "head=0.5")


@pytest.fixture
def review(cli, launcher):
    def run(pools, *options, exits=0, **settings):
        files = launcher(POOLS, "old.yaml"), launcher(pools, "new.yaml", **settings)
        return json.loads(cli("review", *files, *options, "--json", exits=exits).stdout)

    return run


def changes(plan):
    """What the cluster does otherwise. Other files test the edits, and what applying them does."""
    found = (change for change in plan["changes"] if change["code"] not in ("edit", *CODES))
    return [(change["code"], change["pool"], change["text"]) for change in found]


def test_a_reformatted_file_has_no_changes(cli, launcher):
    old = launcher(POOLS)
    config = yaml.safe_load(Path(old).read_text())
    config["available_node_types"] = dict(reversed(config["available_node_types"].items()))
    Path("new.json").write_text(json.dumps({**config, "max_workers": 20.0}))
    assert cli("review", old, "new.json").stdout == "No changes from cluster.yaml to new.json\n"


def test_of_equal_pools_work_lands_on_the_first_in_the_file(cli, launcher):
    def moves(*orders):
        files = [launcher({name: {} for name in x}, f"{n}.yaml") for n, x in enumerate(orders)]
        plan = json.loads(cli("review", *files, "--json").stdout)
        return {pool for code, pool, _ in changes(plan) if code == "lands-elsewhere"}

    assert moves(["spot"], ["spot", "dear"]) == set()
    assert moves(["spot", "dear"], ["dear", "spot"]) == {"dear"}


def test_a_small_change_to_a_long_timeout_is_seen(cli, launcher):
    files = [launcher(POOLS, f"{x}.yaml", idle_timeout_minutes=x) for x in (60, 60.25)]
    assert "goes from 1h 00m to 3615s" in cli("review", *files).stdout


def test_limits_and_settings_are_named_with_the_most_that_it_can_cost(review):
    plan = review({**POOLS, "gpu": {**GPU, "max_workers": 8}}, *PRICES, idle_timeout_minutes=1)
    assert changes(plan) == [
        ("limit", "gpu", 'max_workers of "gpu" goes from 4 to 8'),
        ("setting", None, "the idle timeout of the cluster goes from 5m 00s to 1m 00s"),
        ("max-cost", None, "the most that it can cost goes from $22.50 an hour to $34.50 an hour"),
    ]


def test_the_most_that_it_can_cost_keeps_to_the_clusters_maximum(review):
    plan = review(POOLS, *PRICES, max_workers=10)
    assert plan["max_usd_per_hour"] == {"before": 22.5, "after": 0.5 + 4 * 3 + 6}


def test_without_a_pools_price_the_most_is_not_known(review):
    plan = review(POOLS, "--price", "cpu=1")
    assert plan["max_usd_per_hour"] == {"before": None, "after": None}
    assert "No price for gpu" in plan["notes"][0]


def test_work_that_no_longer_fits_names_the_resource(review):
    found = changes(review({**POOLS, "gpu": {**GPU, "resources": {"CPU": 4, "H100": 1}}}))
    text = 'a task of CPU=1,GPU=1 ran on "gpu", and no longer fits: no pool has the resource "GPU"'
    assert ("no-longer-fits", "gpu", text) in found


def test_work_that_lands_on_a_new_pool_is_found(review):
    found = changes(review({**POOLS, "small": {"resources": {"CPU": 1}, "max_workers": 2}}))
    assert found[1:] == [
        ("lands-elsewhere", "small", 'a task of CPU=1 lands on "small" instead of "cpu"')
    ]


def test_only_a_new_finding_fails(review, cli, launcher):
    found = changes(review(POOLS, max_workers=6, exits=1))
    assert [(code, pool) for code, pool, _ in found] == [("limit", None), ("new-finding", "cpu")]
    assert "no longer: [capped-pool]" in cli("review", "new.yaml", "old.yaml").stdout
    assert "finding" not in cli("review", "new.yaml", launcher(POOLS, max_workers=7)).stdout


def test_a_workload_is_replayed_before_and_after_and_the_new_file_must_meet_expect(review):
    Path("jobs.csv").write_text("name,duration_s,gpus\n" + "a,1000,1\n" * 4)
    options = ("--workload", "jobs.csv", *PRICES, "--expect", "makespan<30m")
    plan = review({**POOLS, "gpu": {**GPU, "max_workers": 1}}, *options, exits=1)
    makespans = [plan["workload"][side]["makespan_s"] for side in ("before", "after")]
    assert makespans == pytest.approx([1075, 4065], abs=20)
    assert plan["unmet"][0].startswith("Expected makespan<30m")


def test_a_workload_that_no_longer_finishes_fails_and_has_no_cost(review):
    Path("jobs.csv").write_text("name,duration_s,gpus\na,10,1\n")
    plan = review({"cpu": POOLS["cpu"]}, "--workload", "jobs.csv", *PRICES, exits=1)
    assert plan["workload"]["after"]["cost_usd"] is None


def test_a_name_stays_text_in_markdown(cli, launcher):
    new = launcher({**POOLS, "<img src=x>|@all [a](b) *c*": {"max_workers": 1}}, "new.yaml")
    comment = cli("review", launcher(POOLS), new, "--markdown").stdout
    assert r'"&lt;img src=x&gt;\|@&#8203;all \[a\](b) \*c\*" is added' in comment


def test_a_workload_needs_a_choice_among_several_clusters(cli, manifest):
    manifest("first"), manifest("second")
    Path("jobs.csv").write_text("name,duration_s\na,10\n")
    result = cli("review", "ray.yaml", "ray.yaml", "--workload", "jobs.csv", exits=2)
    assert "Name one with --cluster" in result.stderr


def test_one_price_does_not_tell_what_another_machine_costs(review):
    spot = {"node_config": {"InstanceMarketOptions": {"MarketType": "spot"}}}
    plan = review({**POOLS, "gpu": {**GPU, **spot}}, *PRICES)
    assert plan["max_usd_per_hour"] == {"before": 22.5, "after": None}
    assert "The machines of gpu change" in plan["notes"][-1]


def test_a_command_spends_no_real_time_on_a_thread_of_its_process(cli, launcher, monkeypatch):
    moments, done = [], threading.Event()
    monkeypatch.setattr(RealWaits, "_pass_a_moment", lambda *_: moments.append(1) or 1.0)
    threading.Thread(target=done.wait).start()
    try:
        cli("review", launcher({"cpu": {}}), launcher({"cpu": {"max_workers": 1}}, "new.yaml"))
    finally:
        done.set()
    assert moments == []

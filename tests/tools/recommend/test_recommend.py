"""`fakecluster recommend`, on workloads whose best settings follow from arithmetic."""

import dataclasses
import itertools
import json
import re
from pathlib import Path

import pytest

from fakecluster.analysis.expectations import parse_expectation
from fakecluster.formats.clusters import read_cluster
from fakecluster.report.recommendation import front
from fakecluster.tools.recommend.editing import Unusable, edited
from fakecluster.tools.recommend.knobs import named_knobs
from fakecluster.tools.recommend.samples import Sample
from fakecluster.tools.recommend.values import asked_for
from fakecluster.tools.replay import many
from fakecluster.tools.replay.scenario import Scenario, read_work

CLUSTER = """\
# Our cluster.
provider: {type: aws}
max_workers: 4
idle_timeout_minutes: 30  # to be safe
head_node_type: head
available_node_types:
  head: {resources: {CPU: 0}, node_config: {}}
  cpu:
    min_workers: 1
    max_workers: 2
    node_config: {InstanceType: m5.2xlarge}
"""
# A job of a minute comes every five, and then nothing for hours.
JOBS = [{"name": f"j{n}", "at": 300 * n + 9000 * (n // 6), "duration": 60} for n in range(12)]
COMMAND = ("recommend", "cluster.yaml", "work.json")
IDLE = ("--try", "idle_timeout=1m,5m,10m", "--try", "cpu.min_workers=0,1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("cluster.yaml").write_text(CLUSTER)
    Path("work.json").write_text(json.dumps({"jobs": JOBS}))
    return tmp_path


def scenario(**rest):
    return Scenario.of(read_cluster("cluster.yaml"), read_work("work.json"), **rest)


def test_by_default_it_finds_the_timeout_that_bridges_the_gaps(cli, folder):
    expected = ("--expect", "wait.p50<1s", "--price", "cpu=1")
    files = ("--write", "cluster.yaml", "--report", "page.html")
    advice = json.loads(cli(*COMMAND, *expected, *files, "--trials", 24, "--json").stdout)
    best = {each["name"]: each["best"] for each in advice["settings"]}
    assert (best["cpu.min_workers"], best["cpu.max_workers"]) == (0, 2)
    assert 240 <= best["idle_timeout"] <= 300
    assert advice["unseen"]["held"] == advice["unseen"]["samples"] == 5
    assert len(advice["trials"]) <= 24

    written = CLUSTER.replace(": 30 ", f": {best['idle_timeout'] // 60} ")
    assert Path("cluster.yaml").read_text() == written.replace("min_workers: 1", "min_workers: 0")
    again = json.loads(cli("run", *COMMAND[1:], *expected, "--json").stdout)
    assert again["cost_usd"] == advice["best"]["cost_usd"]
    assert advice["saving"] == pytest.approx(advice["today"]["cost_usd"] - again["cost_usd"])
    assert "Best trade-offs" in Path("page.html").read_text()
    assert list(folder.glob("cache/**/*.json")) == []


def test_an_interrupted_search_resumes_and_says_what_the_winner_bears(cli, monkeypatch):
    finish, made = many._Locally.finish, []

    def interrupted_once(place, scenarios):
        for key, result in finish(place, scenarios):
            made.append(key)
            yield key, result
            if len(made) == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr(many._Locally, "finish", interrupted_once)
    command = (*COMMAND, "--expect", "wait.max<100s", *IDLE)
    assert "the same command resumes" in cli(*command, exits=130).stderr
    text = cli(*command).stdout
    assert len(made) == len(set(made))
    assert re.search(r"idle_timeout +30m 00s +1m 00s", text)
    assert "so the search lowers node-hours" in text
    assert "Slower boots: they hold at +50%, and fail at +100%." in text  # 65 s of waiting


def test_if_nothing_will_do_it_names_the_nearest_and_its_limit(cli):
    tries = ("--try", "cpu.min_workers=0", "--try", "idle_timeout=1m", "--boot", "2m")
    Path("cluster.yaml").write_text(CLUSTER.replace("min_workers: 1", "min_workers: 0"))
    result = cli(*COMMAND, "--expect", "wait.max<5s", *tries, "--write", "new.yaml", exits=1)
    assert "What limits the nearest: a new node of cpu takes 2m 00s to boot." in result.stdout
    assert "Expected wait.max<5s, but" in result.stderr
    assert not Path("new.yaml").exists()


def test_a_node_that_never_leaves_is_no_saving(cli):
    Path("work.json").write_text(json.dumps({"jobs": JOBS[:1]}))
    Path("cluster.yaml").write_text(CLUSTER.replace("min_workers: 1", "min_workers: 0"))
    text = cli(*COMMAND, "--expect", "wait.max<2m", *IDLE, "--target", "j0").stdout
    assert re.search(r"cpu.min_workers +0 +same", text)
    assert "The work was the same in all" in text and "More load: unknown" in text


def test_a_winner_that_fails_on_other_samples_gives_way_to_a_sturdier_one(cli):
    # Short jobs follow the short gaps and long ones the long gaps, so only here one node will do.
    at, jobs = 0, []
    for number, gap in enumerate([100, 900] * 6):
        jobs.append({"name": f"j{number}", "at": at, "duration": gap - 70, "cpus": 8})
        at += gap
    Path("work.json").write_text(json.dumps({"jobs": jobs}))
    Path("cluster.yaml").write_text(CLUSTER.replace(": 2\n", ": 1\n"))
    result = cli(*COMMAND, "--expect", "wait.max<2m", "--try", "cpu.max_workers=1,4", "--json")
    advice = json.loads(result.stdout)
    assert advice["today"]["unmet_expectations"] == []
    assert advice["settings"][0]["best"] == 4
    assert "also meet the expectations, but held on only" in result.stderr


def test_instance_types_are_compared_by_their_prices(cli):
    prices = [f"--price=m5.{size}={usd}" for size, usd in (("large", 1), ("2xlarge", 4))]
    tries = ("--try", "cpu.instance_type=m5.large,m5.2xlarge")
    cli(*COMMAND, "--expect", "wait.max<2m", *tries, *prices, "--write", "new.yaml")
    assert Path("new.yaml").read_text() == CLUSTER.replace("2xlarge", "large")


def test_a_service_gets_the_fewest_replicas_that_keep_its_queue_short(cli):
    pytest.importorskip("ray.serve", exc_type=ImportError)
    model = {"name": "M", "num_replicas": 6, "max_ongoing_requests": 1}
    pod = {"spec": {"containers": [{"resources": {"limits": {"cpu": 1}}}]}}
    cluster = {
        "enableInTreeAutoscaling": True,
        "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": pod},
        "workerGroupSpecs": [{"groupName": "cpu", "maxReplicas": 8, "template": pod}],
    }
    config = json.dumps({"applications": [{"import_path": "m:app", "deployments": [model]}]})
    spec = {"serveConfigV2": config, "rayClusterConfig": cluster}
    text = json.dumps({"apiVersion": "ray.io/v1", "kind": "RayService", "spec": spec})
    Path("cluster.yaml").write_text(text)
    traffic = {"deployment": "M", "latency": 1, "until": 100, "traffic": [{"rps": 2}]}
    Path("work.json").write_text(json.dumps({"serve": [traffic]}))
    options = ("--expect", "serve.M.latency.p50<1.6s", "--try", "M.num_replicas=1,2,3,4")
    assert "new arrivals" in cli(*COMMAND, *options, "--write", "new.json").stdout
    assert Path("new.json").read_text() == text.replace('replicas\\": 6', 'replicas\\": 3')


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("cpy.max_workers=1,2", 'Did you mean "cpu"'),
        ("cpu.max_workers=4..2", "is not LOW..HIGH"),
        ("cpu.max_workers=1.5", "not a whole number"),
        ("cpu.idle_timeout=soon", "not a duration"),
        ("cpu.instance_type=m5.large", "m5.large has no price"),
        ("cpu.instance_type=m5.huge", "is unknown"),
        ("available_node_types.cpu.max_workrs=1", "there is no such setting"),
    ],
)
def test_a_bad_try_is_refused_before_any_run(cli, option, message):
    said = cli(*COMMAND, "--expect", "wait.max<2m", "--try", option, exits=2).stderr
    assert said.startswith("--try") and message in said


def test_it_varies_only_what_the_file_can_state_by_itself(cli, manifest):
    expected = ("work.json", "--expect", "wait.max<2m", "--try")
    said = cli("recommend", manifest(), *expected, "max_workers=1,2", exits=2).stderr
    assert "this file has no place for it" in said
    assert "workers.idle_timeout" not in named_knobs(
        read_cluster(manifest("old", "v1"), cluster="old")
    )
    shared = CLUSTER.replace("max_workers: 4", "max_workers: &n 4").replace(": 2\n", ": *n\n")
    Path("cluster.yaml").write_text(shared)
    said = cli("recommend", "cluster.yaml", *expected, "max_workers=5,6", exits=2).stderr
    assert "an alias shares its value" in said


def test_a_smaller_machine_cannot_keep_the_resources_that_the_file_states(cli):
    Path("cluster.yaml").write_text(CLUSTER + "    resources: {CPU: 8}\n")
    tries = ("--try", "cpu.instance_type=m5.large", "--price", "m5.large=1")
    said = cli(*COMMAND, "--expect", "wait.max<2m", *tries, exits=2).stderr
    assert "more CPU than a m5.large has" in said
    file = read_cluster("cluster.yaml")
    [cpus] = asked_for([("available_node_types.cpu.resources.CPU", "64")], {}, file)
    with pytest.raises(Unusable, match=r"more CPU than a m5\.2xlarge has"):
        edited(file, {cpus: 64})


def test_another_sample_has_the_same_gaps_in_another_order_and_more_load_more_jobs():
    def gaps_s(each):
        return [b.at_s - a.at_s for a, b in itertools.pairwise(each.work.jobs)]

    today = scenario()
    other = Sample(1).of(today)
    assert gaps_s(other) != gaps_s(today) and sorted(gaps_s(other)) == sorted(gaps_s(today))
    assert len(Sample(load=1.5).of(today).work.jobs) == 18
    assert Sample(boot=2).of(today).spec.pools[0].boot_s == 120


def test_a_run_stops_only_once_it_is_certain_to_miss():
    from fakecluster.tools.replay.early_stop import AlreadyUnmet
    from fakecluster.tools.replay.runner import Replay

    def play(expected):
        stops = (parse_expectation(expected, ()),)
        return Replay(dataclasses.replace(scenario(), stops_unless=stops)).play()

    Path("cluster.yaml").write_text(CLUSTER.replace("min_workers: 1", "min_workers: 0"))
    assert play("wait.p50<1s") == Replay(scenario()).play()  # two of twelve wait for a boot
    for expected in ("wait.p95<1s", "mean_wait<2s", "makespan<10m"):
        with pytest.raises(AlreadyUnmet):
            play(expected)


def test_the_front_keeps_what_nothing_beats_on_both_axes():
    points = [(3, 1), (1, 5), (2, 6), (2, 2), (4, 1)]
    assert front(points, lower_is_better=True) == [(1, 5), (2, 2), (3, 1)]
    assert front(points, lower_is_better=False) == [(1, 5), (2, 6)]

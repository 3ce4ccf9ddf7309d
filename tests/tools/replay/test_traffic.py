"""A workload's `serve` list, against a RayService."""

import json
import shutil
from pathlib import Path

import pytest

from fakecluster.formats.clusters import read_with_settings
from fakecluster.formats.run_file import read_run
from fakecluster.formats.workloads import read_workload
from fakecluster.tools.cache import digest
from fakecluster.tools.replay.scenario import Scenario

pytest.importorskip("ray.serve", exc_type=ImportError)

QUICK = ("--boot", "10s")
PERCENTILES = ("p50", "p95", "p99", "max")
BOTH_WAYS = pytest.mark.parametrize("flags", [(), ("--exact",)], ids=["counted", "sent"])


@pytest.fixture(autouse=True)
def files(examples, tmp_path, monkeypatch):
    shutil.copytree(examples / "serve", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def workload(*entries, **more):
    Path("work.json").write_text(json.dumps({"serve": entries, **more}))
    return "work.json"


def entry(rps, until="1m", latency="2s", **more):
    steps = {"until": until, "traffic": [{"rps": rps}], "arrivals": "even"}
    return {"deployment": "Ranker", "latency": latency, **steps, **more}


def steady(rps, faults=(), **more):
    return workload(entry(rps, **more), faults=faults)


def fixed(replicas, places):
    options = f"num_replicas: {replicas}\n            max_ongoing_requests: {places}\n"
    text = Path("service.yaml").read_text()
    start, end = text.index("max_ongoing_requests"), text.index("  rayClusterConfig")
    Path("service.yaml").write_text(text[:start] + options + text[end:])


def edit(old, new):
    text = Path("service.yaml").read_text()
    assert old in text
    Path("service.yaml").write_text(text.replace(old, new))


def summary(cli, *arguments, exits=0):
    return json.loads(cli("run", "service.yaml", *QUICK, *arguments, "--json", exits=exits).stdout)


def ranker(cli, *arguments, exits=0):
    return summary(cli, *arguments, exits=exits)["serve"]["Ranker"]


def test_replicas_follow_rate_times_latency_over_the_target(cli):
    steps = [{"rps": 0.25}, {"at": "1m", "rps": 1.75}, {"at": "4m", "rps": 0.25}]
    work = steady(0, until="6m", traffic=steps, scale=2, slo="3s")
    figures = ranker(cli, work, "--save", "run.json", "--report", "run.html")
    assert (figures["requests"], figures["failed"]) == (30 + 630 + 60, 0)
    assert (figures["peak_replicas"], figures["limited_by"]) == (4, None)
    assert figures["latency_s"] == pytest.approx(dict.fromkeys(PERCENTILES, 2), abs=0.01)
    [saved] = read_run("run.json").serve
    assert [rps for _, rps in saved.rps] == [0, 0.5, 3.5, 0.5, 0]
    assert "SLO of Ranker: 95% within 3s" in Path("run.html").read_text()


def test_the_seed_decides_the_arrivals(cli):
    work = steady(5, until="20s", latency=0.1, arrivals="poisson")
    first, again, other = (ranker(cli, work, "--seed", seed) for seed in (1, 1, 2))
    assert first == again
    assert first["requests"] != other["requests"]


def test_a_queue_drains_as_slowly_as_under_serves_own_router(cli):
    fixed(replicas=2, places=1)
    work = steady(22, until="3s", latency="100ms")
    quick, exact = (ranker(cli, work, *flags) for flags in ((), ("--exact",)))
    for percentile in ("p50", "p95"):
        assert quick["latency_s"][percentile] == pytest.approx(exact["latency_s"][percentile], 0.1)
    assert quick["latency_s"]["p95"] > 0.5  # a plain queue has 0.38
    assert quick["limited_by"] == exact["limited_by"] == "replicas"


def test_skipped_rounds_change_no_decision(cli):
    edit("max_ongoing_requests: 8", "max_ongoing_requests: 99")  # no chance in the routing
    edit("downscale_delay_s: 60", "downscale_delay_s: 12\n              upscale_delay_s: 7")
    steps = [{"rps": 3}, {"at": "25s", "rps": 0}]
    work = steady(0, until="70s", traffic=steps, arrivals="poisson")

    def replicas(*flags):
        ranker(cli, work, "--save", "run.json", *flags)
        return read_run("run.json").serve[0].replicas

    skipping = replicas()
    times_s, counts = zip(*replicas("--exact"), strict=True)
    assert max(counts) > 2 and counts[-2] < max(counts)
    assert tuple(count for _, count in skipping) == counts
    assert [at_s for at_s, _ in skipping] == pytest.approx(times_s, abs=1)


def test_an_slo_counts_requests_and_minutes(cli):
    fixed(replicas=1, places=100)
    Path("log.csv").write_text("time,latency\n0,1\n1,1\n70,1\n71,5\n130,1\n")
    work = workload({"deployment": "Ranker", "traffic": "log.csv"})
    expected = ("latency.p95<2s", "within_slo>=80%", "missed_minutes==1", "latency.p99>4s")
    flags = [word for each in expected for word in ("--expect", f"serve.Ranker.{each}")]
    [unmet] = summary(cli, work, *flags, exits=1)["unmet_expectations"]
    assert unmet.startswith("Expected serve.Ranker.latency.p95<2s, but ")


def test_a_failed_request_counts_against_a_latency_expectation(cli):
    edit("max_ongoing_requests: 8", "max_ongoing_requests: 2\n            max_queued_requests: 3")
    work = steady(10, until="1s")
    result = summary(cli, work, "--expect", "serve.Ranker.latency.p95<1h", exits=1)
    figures = result["serve"]["Ranker"]
    assert (figures["requests"], figures["failed"], figures["within_slo"]) == (10, 5, 0.5)
    assert figures["latency_of_all_s"]["p95"] is None
    assert "5 of 10 requests failed" in result["unmet_expectations"][0]


def test_a_crash_fails_the_requests_on_its_node(cli):
    crash = {"kind": "crash", "node": "cpu-1", "at": "10500ms"}
    figures = ranker(cli, steady(1, until="20s", faults=[crash]))
    assert (figures["requests"], figures["failed"]) == (20, 2)
    assert 10 < figures["latency_s"]["max"] < 40
    assert figures["limited_by"] == "boot"


def test_a_silent_node_holds_up_its_requests(cli):
    silence = {"kind": "silent_node", "node": "cpu-1", "at": "500ms", "for": "5s"}
    figures = ranker(cli, steady(1, until="2s", latency="100ms", faults=[silence]), "--boot", "1s")
    assert figures["latency_s"]["max"] == pytest.approx(4.6, abs=0.1)


def test_the_loss_of_the_head_is_refused(cli):
    work = steady(1, faults=[{"kind": "crash", "node": "head"}])
    assert "not simulated under traffic" in cli("run", "service.yaml", work, exits=2).stderr


def test_a_full_pool_is_named_as_the_limit(cli):
    edit("maxReplicas: 5", "maxReplicas: 1")
    assert ranker(cli, steady(10, until="3m"))["limited_by"] == "pods"


@BOTH_WAYS
def test_a_caller_holds_its_place_until_its_calls_are_answered(cli, flags):
    fixed(replicas=1, places=1)
    wide = {"max_ongoing_requests": 9, "ray_actor_options": {"num_cpus": 0}}
    front = entry(100, until="30ms", latency=0.5, calls=["A", ["A", "B"]])
    callees = [
        {"deployment": name, "latency": latency, "options": wide}
        for name, latency in (("A", 1), ("B", 2))
    ]
    served = summary(cli, workload(front, *callees), *flags)["serve"]
    assert [served[name]["requests"] for name in ("Ranker", "A", "B")] == [3, 6, 3]
    # Three in turn, of 0.5 + 1 + 2 s. The router finds a free place up to 0.5 s late.
    assert 10.4 < served["Ranker"]["latency_s"]["max"] < 11.7
    assert served["Ranker"]["limited_by"] == "max_ongoing_requests"


@BOTH_WAYS
def test_a_replica_works_on_only_so_many_and_drops_what_times_out(cli, flags):
    fixed(replicas=1, places=8)
    figures = ranker(cli, steady(100, until="60ms", concurrency=2, timeout="5s"), *flags)
    assert (figures["requests"], figures["failed"]) == (6, 2)
    assert figures["latency_s"]["max"] == pytest.approx(4, abs=0.05)


def test_the_files_own_timeout_applies_and_assumptions_are_named(cli):
    text = Path("service.yaml").read_text()
    edit(text[text.index("        deployments:") : text.index("  rayClusterConfig")], "")
    edit("applications:", "http_options: {request_timeout_s: 1}\n    applications:")
    result = summary(cli, steady(1, until="3s"))
    assert result["serve"]["Ranker"]["failed"] == 3
    assumed = {each["name"] for each in result["assumptions"]}
    assert {"concurrency", "replica size", "replicas"} <= assumed


POLICIES = """
def three(context):
    return 3, {}


def all_three(contexts):
    return dict.fromkeys(contexts, 3), {}


def broken(context):
    return 1 / 0, {}
"""


def use_policy(function, of="deployment"):
    Path("scaling.py").write_text(POLICIES)
    edit("downscale_delay_s: 60", "upscale_delay_s: 0")
    policy = f"policy: {{policy_function: 'scaling:{function}'}}"
    if of == "deployment":
        edit("min_replicas: 1", f"min_replicas: 1\n              {policy}")
    else:
        edit("import_path", f"autoscaling_{policy}\n        import_path")


@pytest.mark.parametrize(("function", "of"), [("three", "deployment"), ("all_three", "app")])
def test_a_custom_policy_decides(cli, function, of):
    use_policy(function, of)
    edit("num_cpus: 2", "num_cpus: 1")
    assert ranker(cli, steady(0.1, until="5s"), "--boot", "1s")["peak_replicas"] == 3


def test_a_policy_that_raises_fails_the_run(cli):
    use_policy("broken")
    failure = summary(cli, steady(1), "--boot", "1s", exits=1)["failure"]
    assert "scaling.py:11: ZeroDivisionError" in failure


def test_a_scenario_carries_its_policy_so_that_an_edit_changes_its_digest():
    use_policy("three")
    file = read_with_settings("service.yaml", {})
    before = digest(Scenario.of(file, read_workload(steady(1))).workload)
    Path("scaling.py").write_text(POLICIES.replace("3", "4"))
    assert digest(Scenario.of(file, read_workload(steady(1))).workload) != before


def test_compare_sets_settings_side_by_side(cli):
    slots = "Ranker.max_ongoing_requests=2,4"
    arguments = ("service.yaml", "--workload", steady(4, until="1s"), "--set", slots, *QUICK)
    headings, *rows = (
        line.split(",") for line in cli("compare", *arguments, "--csv", "-").stdout.split()
    )
    column = headings.index("serve.Ranker.latency_s.max")
    assert [float(row[column]) for row in rows] == pytest.approx([3.75, 2], abs=0.3)


def test_a_replica_that_fits_no_pod_is_found_by_check_and_by_run(cli):
    edit("num_cpus: 2", "num_cpus: 64")
    finding = 'service.yaml:10:13: [unfit-replica] a replica of "Ranker" needs CPU=64'
    assert finding in cli("check", "service.yaml", exits=1).stdout
    stderr = cli("run", "service.yaml", "spike.yaml", exits=1).stderr
    assert "The service never came up" in stderr and "ServeReplica:search:Ranker" in stderr


def test_a_service_that_its_pool_can_never_hold_ends_the_run(cli):
    edit("min_replicas: 1", "min_replicas: 6")
    edit("maxReplicas: 5", "maxReplicas: 1")
    stderr = cli("run", "service.yaml", "spike.yaml", *QUICK, exits=1).stderr
    assert "The service never came up" in stderr and "ServeReplica:search:Ranker" in stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: Ranker", "name: Rankers", "spike.yaml:2:17: "),
        ("min_replicas: 1", "min_replicas: 9", "service.yaml:10:13: Serve cannot run this"),
        ("min_replicas: 1", "policy: {policy_function: 'no:such'}", '"no:such" cannot be imported'),
        ("applications:", "proxy_location: everynode\n    applications:", "this proxy_location"),
        ("{num_cpus: 2}", "{num_cpus: 2", "service.yaml:13:"),
    ],
)
def test_bad_input_is_named_with_its_place(cli, old, new, message):
    edit(old, new)
    assert message in cli("run", "service.yaml", "spike.yaml", exits=2).stderr


def test_what_is_not_simulated_is_said(cli):
    edit("import_path", "runtime_env: {pip: [torch]}\n        import_path")
    edit("max_ongoing_requests", "max_ongoing_request")
    edit("{num_cpus: 2}", '{num_cpus: "2", object_store_memory: null}')
    stderr = cli("run", "service.yaml", steady(1, until="1s"), *QUICK).stderr
    assert "not simulated: runtime_env, max_ongoing_request." in stderr
    assert 'Did you mean "max_ongoing_requests"?' in stderr

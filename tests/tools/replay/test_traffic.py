"""A workload's `serve` list, against a RayService."""

import json
import shutil
from pathlib import Path

import pytest

from fakecluster.formats.run_file import read_run

pytest.importorskip("ray.serve", exc_type=ImportError)

QUICK = ("--boot", "10s")


@pytest.fixture(autouse=True)
def files(examples, tmp_path, monkeypatch):
    shutil.copytree(examples / "serve", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def steady(rps, until="1m", latency="2s", more=""):
    entry = f"{{deployment: Ranker, latency: {latency}, until: {until}, traffic: [{{rps: {rps}}}]}}"
    Path("work.yaml").write_text(f"serve: [{entry}]\n{more}")
    return "work.yaml"


def edit(old, new):
    text = Path("service.yaml").read_text()
    assert old in text
    Path("service.yaml").write_text(text.replace(old, new))


def ranker(cli, *arguments, exits=0):
    result = cli("run", "service.yaml", *arguments, *QUICK, "--json", exits=exits)
    return json.loads(result.stdout)["serve"]["Ranker"]


def test_replicas_follow_rate_times_latency_over_the_target(cli):
    figures = ranker(cli, "spike.yaml", "--save", "run.json", "--report", "run.html")
    latency_s = figures.pop("latency_s")
    assert figures == {"requests": 30 + 630 + 60, "failed": 0, "peak_replicas": 4}
    assert latency_s == pytest.approx({"p50": 2, "p95": 2, "max": 2}, abs=0.01)
    [saved] = read_run("run.json").serve
    assert [rps for _, rps in saved.rps] == [0, 0.5, 3.5, 0.5, 0]
    assert "Requests a second" in Path("run.html").read_text()


@pytest.mark.parametrize("flags", [(), ("--exact",)], ids=["counted", "sent"])
def test_latency_includes_the_queue(cli, flags):
    one_slot = ("--set", "Ranker.max_ongoing_requests=1")
    one_replica = ("--set", "Ranker.autoscaling_config.max_replicas=1")
    figures = ranker(cli, steady(1, until="10s"), *one_slot, *one_replica, *flags)
    # The tenth comes at 9 s and ends at 20 s. A real router also backs off between its tries.
    assert 11 <= round(figures["latency_s"]["max"], 2) <= (11 if not flags else 15)


def test_only_the_short_cut_is_marked_as_approximate(cli):
    work = steady(1, until="2s")
    assert "Approximate" in cli("run", "service.yaml", work, *QUICK).stderr
    assert "Approximate" not in cli("run", "service.yaml", work, *QUICK, "--exact").stderr


def test_a_full_queue_fails_requests(cli):
    edit("max_ongoing_requests: 8", "max_ongoing_requests: 2\n            max_queued_requests: 3")
    figures = ranker(cli, steady(10, until="1s"), "--expect", "serve.Ranker.failed==0", exits=1)
    assert (figures["requests"], figures["failed"]) == (10, 5)


def test_a_crash_fails_the_requests_on_its_node(cli):
    fault = "faults: [{kind: crash, node: cpu-1, at: 10500ms}]"
    figures = ranker(cli, steady(1, until="20s", more=fault))
    assert (figures["requests"], figures["failed"]) == (20, 2)
    assert figures["latency_s"]["max"] > 10


def test_compare_sets_settings_side_by_side(cli):
    slots = "Ranker.max_ongoing_requests=2,4"
    arguments = ("service.yaml", "--workload", steady(4, until="1s"), "--set", slots, *QUICK)
    headings, *rows = (
        line.split(",") for line in cli("compare", *arguments, "--csv", "-").stdout.split()
    )
    column = headings.index("serve.Ranker.latency_s.max")
    assert [float(row[column]) for row in rows] == pytest.approx([3.5, 2], abs=0.01)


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

import json
import pathlib

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fakecluster.backends.active import using_backend
from fakecluster.cli.main import main
from fakecluster.rayside.versions import release
from fakecluster.sim.world.resources import Capacity
from fakecluster.tools.fuzz import known, search
from fakecluster.tools.fuzz.known import known_as
from fakecluster.tools.fuzz.runner import as_test, run_scenario
from fakecluster.tools.fuzz.strategies import scenarios
from fakecluster.tools.fuzz.written_test import FuzzCase

LOST_LAUNCH = FuzzCase(
    ("[Pool('a')]", "autoscaler='v2'", "update_interval_s=20"),
    (
        "with cluster.inject(faults.LostLaunch()):\n    work.remote(1)\n    cluster.advance(30)",
        "cluster.check_liveness(within_s=1200)",
    ),
)


def fuzz(*arguments):
    return CliRunner().invoke(main, ["fuzz", *arguments])


def run_pasted(source, name):
    namespace = {"__name__": "pasted"}
    exec(compile(source, "pasted.py", "exec"), namespace)
    namespace[name]()


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_skipping_quiet_ticks_changes_no_event_under_faults(autoscaler):
    @settings(
        max_examples=6,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(scenarios(autoscaler), st.sampled_from(["LostLaunch", "Stockout", "NeverJoins"]))
    def check(scenario, fault):
        first = (
            f"with cluster.inject(faults.{fault}()):\n    work.remote(1)\n    cluster.advance(30)"
        )
        failure = run_scenario(FuzzCase(scenario.settings, (first, *scenario.steps)))
        assert failure is None or failure.at_fault == "ray", failure.message

    with using_backend("simulated"):
        check()


def test_a_deadline_that_skipping_misses_is_found_and_pastes_as_a_failing_test(monkeypatch):
    assert run_scenario(LOST_LAUNCH) is None
    monkeypatch.setattr("fakecluster.rayside.autoscaler.monitors.V2.deadlines", lambda *_: iter(()))
    failure = run_scenario(LOST_LAUNCH)
    assert (failure.rule, failure.at_fault) == ("skipping_is_exact", "simulator")
    with pytest.raises(AssertionError):
        run_pasted(as_test(LOST_LAUNCH, failure.rule), "test_skipping_is_exact")


def test_a_clean_search_exits_0_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = fuzz("--cases", "2")
    assert result.exit_code == 0, result.output
    assert "v1: 2 cases; 0 with a simulator fault" in result.stdout
    assert "v2: 2 cases; 0 with a simulator fault" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_planted_leak_is_shrunk_to_a_test_that_fails_only_with_the_leak(monkeypatch):
    monkeypatch.setattr(search, "_SHRINK_RUNS", 15)
    with monkeypatch.context() as leak:
        leak.setattr(Capacity, "give_back_one", lambda *_: None)
        result = fuzz("--cases", "3", "--autoscaler", "v1", "--json")
        assert result.exit_code == 1
        [finding] = json.loads(result.stdout)["findings"]
        assert (finding["rule"], finding["at_fault"]) == ("conserved", "simulator")
        assert len(finding["test"].splitlines()) < 30
        with pytest.raises(AssertionError, match="conserved"):
            run_pasted(finding["test"], "test_conserved")
    run_pasted(finding["test"], "test_conserved")


def test_no_cases_is_bad_input():
    assert fuzz("--cases", "0").exit_code == 2


def test_a_known_behaviour_is_recognised_only_with_its_trigger():
    def failure_of(step):
        settings = ("[Pool('a')]", "autoscaler='v1'", "update_interval_s=20")
        scenario = FuzzCase(settings, (step, "cluster.check_liveness(within_s=100)"))
        return known_as("v1", scenario, run_scenario(scenario))

    never = "with cluster.inject(faults.NeverJoins()):\n    work.remote(1)\n    cluster.advance(30)"
    assert failure_of(never) == "v1 waits for ever for a node that never joins"
    assert failure_of("work.remote(1)") == ""  # idle, but with no group to blame


@pytest.mark.parametrize(
    "fault",
    [
        "cluster.inject(faults.Crash('a-1', keep_instance=True))",
        "with cluster.inject(faults.FailedTermination(silently=True)):\n    cluster.advance(400)",
    ],
)
def test_a_machine_without_ray_is_known_only_before_the_release_that_removes_it(monkeypatch, fault):
    scenario = FuzzCase(
        ("[Pool('a')]", "autoscaler='v1'", "update_interval_s=20"),
        ("ray.get(work.remote(30))", fault, "cluster.check_liveness(within_s=1200)"),
    )
    failure = run_scenario(scenario)
    if release() >= (2, 59):
        assert failure is None
    else:
        assert known_as("v1", scenario, failure) == "v1 keeps a machine on which Ray has ended"
        monkeypatch.setattr(known, "release", lambda: (2, 59))
        assert known_as("v1", scenario, failure) == ""


def test_every_known_behaviour_has_its_section_in_the_docs():
    page = (pathlib.Path(__file__).parents[3] / "docs" / "ray-behaviour.md").read_text()
    assert [each.title for each in known._KNOWN if f"## {each.title}\n" not in page] == []


@pytest.mark.parametrize("source", ["drawn", "manifest", "launcher"])
def test_rayclusters_and_a_users_files_are_fuzzed(manifest, launcher, source):
    files = {
        "manifest": lambda: manifest(numOfHosts=2),
        "launcher": lambda: launcher({"a": {}}, v1=True),
    }
    words = [files[source]()] if source in files else ["--kuberay", "--autoscaler", "v2"]
    result = json.loads(fuzz(*words, "--cases", "3", "--json").stdout)
    assert result["cases"] == {"v1" if source == "launcher" else "v2": 3}
    assert [each["message"] for each in result["findings"] if each["at_fault"] != "ray"] == []

import json
import pathlib

import pytest
from click.testing import CliRunner

from fakecluster.backends.active import using_backend
from fakecluster.cli.main import main
from fakecluster.rayside.versions import installed
from fakecluster.sim.world.resources import Capacity
from fakecluster.tools.fuzz import known, search
from fakecluster.tools.fuzz.choices import Recipe, shrunk
from fakecluster.tools.fuzz.clusters import Subject
from fakecluster.tools.fuzz.known import known_as
from fakecluster.tools.fuzz.runner import as_test, run_scenario
from fakecluster.tools.fuzz.scenarios import Scenarios
from fakecluster.tools.fuzz.written_test import FuzzCase, Statement, load

pytestmark = pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
V1 = "ray.autoscaler._private.autoscaler.StandardAutoscaler"


def case_of(autoscaler, *steps, pools="Pool('a')", **rest):
    settings = (f"[{pools}]", f"autoscaler={autoscaler!r}", "update_interval_s=20")
    statements = tuple(Statement(text, "inject" in text) for text in steps)
    return FuzzCase((*settings, "idle_timeout_s=60"), statements, **rest)


def outage(fault):
    return f"with cluster.inject(faults.{fault}()):\n    work.remote(1)\n    cluster.advance(30)"


def fuzz(*arguments):
    return CliRunner().invoke(main, ["fuzz", *arguments])


def titles(autoscaler, case):
    return {known_as(autoscaler, case, failure) for failure in run_scenario(case, False)}


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_skipping_quiet_ticks_changes_no_event_under_faults(autoscaler):
    source = Scenarios(autoscaler, 5, Subject())
    with using_backend("simulated"):
        failures = [each for n in range(2) for each in run_scenario(source.case(source.recipe(n)))]
    assert [each.message for each in failures if each.at_fault != "ray"] == []


def test_a_seed_gives_its_own_scenarios_each_with_a_few_kinds_of_step():
    recipes = [Scenarios("v2", seed, Subject()).recipe(1) for seed in (0, 0, *range(1, 30))]
    kinds = [frozenset(step[0] for step in recipe.steps) for recipe in recipes]
    assert (recipes[0], len(set(recipes))) == (recipes[1], 30)
    assert max(map(len, kinds)) <= 11 < len(frozenset().union(*kinds))


def test_shrinking_drops_steps_and_lowers_choices():
    def fails(recipe):
        return recipe.cluster[1] == 2 and any(step[0] == 7 for step in recipe.steps)

    assert shrunk(Recipe((3, 2), ((1, 1), (7, 4), (2,))), fails) == Recipe((0, 2), ((7, 0),))


def test_a_deadline_that_skipping_misses_is_found_and_pastes_as_a_failing_test(monkeypatch):
    case = case_of("v2", outage("LostLaunch"))
    assert [each for each in run_scenario(case) if each.at_fault != "ray"] == []
    monkeypatch.setattr("fakecluster.rayside.autoscaler.monitors.V2.deadlines", lambda *_: iter(()))
    [failure] = run_scenario(case)
    assert (failure.rule, failure.at_fault) == ("skipping_is_exact", "simulator")
    with pytest.raises(AssertionError):
        load(as_test(case, failure))["test_skipping_is_exact"]()


def test_a_healed_fault_that_leaves_a_trace_is_found(monkeypatch):
    """This autoscaler launches a pool's minimum once, and never again."""
    from ray.autoscaler._private.autoscaler import StandardAutoscaler

    def launch_once(self, count, node_type, launch=StandardAutoscaler.launch_new_node):
        if vars(self).setdefault("first", self.last_update_time) == self.last_update_time:
            launch(self, count, node_type)

    crash = "cluster.inject(faults.Crash('a-1'))"
    case = case_of("v1", "cluster.advance(30)", crash, pools="Pool('a', min_workers=1)")
    assert run_scenario(case, False) == []
    monkeypatch.setattr(V1 + ".launch_new_node", launch_once)
    [failure] = run_scenario(case, False)
    with pytest.raises(AssertionError):
        load(as_test(case, failure))["test_healing_leaves_no_trace"]()


def test_a_cluster_that_keeps_replacing_its_minimum_is_not_settled(monkeypatch):
    monkeypatch.setattr(V1 + ".launch_config_ok", lambda *_: False)
    case = case_of("v1", "cluster.advance(1)", pools="Pool('a', min_workers=1)")
    [failure] = run_scenario(case, False)
    assert failure.rule == "stays_settled"
    with pytest.raises(AssertionError, match="stays_settled"):
        load(as_test(case, failure))["test_stays_settled"]()


def test_a_clean_search_exits_0_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = fuzz("--cases", "2")
    assert result.exit_code == 0, result.output
    assert "v1: 2 cases; faults of the simulator: 0; new of Ray: 0" in result.stdout
    assert "v2: 2 cases; faults of the simulator: 0; new of Ray: 0" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_time_is_a_budget_in_place_of_the_number_of_cases(monkeypatch):
    ticks = iter(range(0, 1000, 10))
    monkeypatch.setattr(search, "run_scenario", lambda *_, **__: [])
    monkeypatch.setattr(search, "monotonic", lambda: next(ticks))
    assert json.loads(fuzz("--time", "15m", "--json").stdout)["cases"] == {"v1": 45, "v2": 44}


def test_a_planted_leak_is_shrunk_to_a_test_that_fails_only_with_the_leak(monkeypatch):
    monkeypatch.setattr(search, "SHRINK_RUNS", 15)
    with monkeypatch.context() as leak:
        leak.setattr(Capacity, "give_back_one", lambda *_: None)
        result = fuzz("--cases", "1", "--autoscaler", "v1", "--seed", "3", "--json")
        assert result.exit_code == 1
        assert f"# Ray {installed()}, autoscaler v1, seed 3, case 1" in result.stderr
        findings = json.loads(result.stdout)["findings"]
        [test] = [each["test"] for each in findings if each["rule"] == "conserved"]
        with pytest.raises(AssertionError, match="conserved"):
            load(test)["test_conserved"]()
    load(test)["test_conserved"]()


@pytest.mark.parametrize(
    "words", [("--cases", "0"), ("--time", "0"), ("--time", "soon"), ("--against", "2.40.0")]
)
def test_bad_input_is_refused(words):
    assert fuzz(*words).exit_code == 2


def test_a_known_behaviour_is_recognised_only_with_its_trigger():
    never = case_of("v1", outage("NeverJoins"), settle_s=100)
    assert titles("v1", never) == {"v1 waits for ever for a node that never joins"}
    assert titles("v1", case_of("v1", "work.remote(1)", settle_s=40)) == {""}  # with no group


def test_a_fixed_bug_is_known_only_before_the_release_that_fixes_it(monkeypatch):
    monkeypatch.setattr(V1 + ".terminate_unhealthy_nodes", lambda *_: None)
    crash = "cluster.inject(faults.Crash('a-1', keep_instance=True))"
    case = case_of("v1", "ray.get(work.remote(30))", crash, settle_s=50)
    for ray_release, title in [
        ((2, 58), "v1 keeps a machine on which Ray has ended"),
        ((2, 59), ""),
    ]:
        monkeypatch.setattr(known, "release", lambda each=ray_release: each)
        assert titles("v1", case) == {title}


def test_a_known_error_hides_nothing_else_in_its_scenario(monkeypatch):
    removal = (
        "with cluster.inject(faults.ConfigChange(pools={'a': None})):\n    cluster.advance(45)"
    )
    case = case_of("v2", "ray.get(work.remote(1))", removal)
    before = titles("v2", case) - {"Every round counts a stopped node again"}
    assert before == {"Removing a pool that has nodes makes rounds fail"}
    scheduler = "ray.autoscaler.v2.scheduler.ResourceDemandScheduler"
    monkeypatch.setattr(scheduler + "._enforce_idle_termination", lambda *_: None)
    assert titles("v2", case) == {*before, ""}


def test_every_known_behaviour_is_in_the_docs():
    page = (pathlib.Path(__file__).parents[3] / "docs" / "ray-behaviour.md").read_text()
    missing = [each.title for each in known._OPEN if f"## {each.title}\n" not in page]
    rows = (f"| {each.title} | {each.fixed_in[0]}.{each.fixed_in[1]} |" for each in known._FIXED)
    assert missing + [row for row in rows if row not in page] == []


@pytest.mark.parametrize("source", ["drawn", "manifest", "launcher"])
def test_rayclusters_and_a_users_files_are_fuzzed(manifest, launcher, source):
    files = {
        "manifest": lambda: manifest(numOfHosts=2),
        "launcher": lambda: launcher({"a": {}}, v1=True),
    }
    words = [files[source]()] if source in files else ["--kuberay", "--autoscaler", "v2"]
    result = json.loads(fuzz(*words, "--cases", "1", "--json").stdout)
    assert result["cases"] == {"v1" if source == "launcher" else "v2": 1}
    assert [each["message"] for each in result["findings"] if each["at_fault"] != "ray"] == []

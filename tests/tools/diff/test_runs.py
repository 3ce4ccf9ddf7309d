"""The comparison passes on a faithful simulator, and fails on each of several broken ones.

Except in the last test, a second simulator stands in for real Ray.
"""

import dataclasses
import json

import pytest
import ray
from click.testing import CliRunner

from fakecluster import Pool, faults
from fakecluster.backends.real import backend as real
from fakecluster.backends.real.backend import RealBackend
from fakecluster.backends.simulated import SimulatedBackend
from fakecluster.cli.main import main
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.nodes import Node
from fakecluster.spec.pools import ClusterSpec
from fakecluster.tools.cache import Cache
from fakecluster.tools.diff import matching_run, runner, scenarios
from fakecluster.tools.diff.scenario_steps import (
    BatchSpec,
    End,
    FinishOne,
    Lose,
    Read,
    RequestResources,
    Submit,
)
from fakecluster.tools.diff.verdict import AGREES, DIFFERS, RACED, compare, record

POOLS = (
    Pool("cpu", cpus=2, labels={"pool": "cpu"}, max_workers=2),
    Pool("gpu", cpus=1, gpus=2, labels={"pool": "gpu"}, max_workers=1),
)


@pytest.fixture
def script(monkeypatch):
    """Play these steps in place of drawn ones. A function makes its step from what was seen."""

    def use(*steps, pools=POOLS):
        def next_step(seed, done, seen):
            step = steps[len(done)] if len(done) < len(steps) else None
            return step(seen) if callable(step) else step

        spec = ClusterSpec(pools=pools, idle_timeout_s=3, update_interval_s=1)
        monkeypatch.setattr(scenarios, "draw_cluster", lambda seed: spec)
        monkeypatch.setattr(scenarios, "draw_environment", lambda seed: {})
        monkeypatch.setattr(scenarios, "draw_step", next_step)

    return use


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr(matching_run, "TRIES_PER_STEP", 3)


def submit(name, cpus, count=1, gpus=0, **options):
    shape = {"CPU": cpus, "GPU": gpus} if gpus else {"CPU": cpus}
    return Submit((BatchSpec(name, name.rstrip("12"), shape, count, **options),))


def crash(seen):
    return Lose(seen.nodes[0], "crash")


def broken_by(owner, name, value):
    class Broken(SimulatedBackend):
        def open(self):
            super().open()
            self._patches.attribute(owner, name, value)

    return Broken


def with_spec(**changes):
    class Changed(SimulatedBackend):
        def start(self, spec, seed):
            return super().start(dataclasses.replace(spec, **changes), seed)

    return Changed


def get_reversed(ref, timeout, get=ray.get):
    return get(ref, timeout=timeout)[::-1]


ONE_WORKER_SHORT = with_spec(max_workers=1)
TWO_NODES_OF_WORK = submit("task", 2, count=2)
BROKEN = {
    "never idle": (
        broken_by(Node, "busy", True),
        [submit("task", 2), End("task", "finish")],
        "nodes per pool",
    ),
    "never retries": (
        broken_by(Task, "spend_retry", lambda task: False),
        [submit("task", 2, retries=1), crash],
        "outcomes",
    ),
    "one worker short": (ONE_WORKER_SHORT, [TWO_NODES_OF_WORK], "demands"),
    "objects keep no node up": (
        with_spec(system_config={"max_direct_call_object_size": 2**30}),
        [submit("object", 2)],
        "nodes",
    ),
    "objects come back garbled": (
        broken_by(ray, "get", get_reversed),
        [submit("object", 2), Read(("object",))],
        "outcomes",
    ),
    "wrong rule between nodes": (
        with_spec(system_config={"scheduler_avoid_gpu_nodes": False}),
        [submit("task1", 0.25, gpus=1), submit("actor", 1.5), submit("task2", 0.5)],
        "nodes",
    ),
    "work escapes its group": (
        broken_by(runner.CallBatch, "_remote", lambda calls, body: ray.remote(body)),
        [submit("group", 1, strategy="PACK"), submit("task", 1, count=2, group="group")],
        "outcomes",
    ),
    "requests are ignored": (
        broken_by(runner, "request_resources", lambda **request: None),
        [RequestResources(cpus=3)],
        "requests",
    ),
    "labels are dropped": (
        with_spec(pools=tuple(dataclasses.replace(pool, labels={}) for pool in POOLS)),
        [submit("task", 2)],
        "labels",
    ),
}


@pytest.mark.parametrize(("broken", "steps", "noticed_in"), BROKEN.values(), ids=BROKEN)
def test_a_broken_simulator_differs_from_a_sound_one(
    script, short_search, broken, steps, noticed_in
):
    script(*steps)
    assert compare(0, SimulatedBackend, SimulatedBackend).result == AGREES
    verdict = compare(0, SimulatedBackend, broken)
    assert verdict.result == DIFFERS
    assert noticed_in in [difference.what for difference in verdict.differences]


@pytest.mark.parametrize("late_pool", ["cpu", "gpu"])
def test_either_result_of_a_race_agrees(script, late_pool):
    class OnePoolBootsLate(SimulatedBackend):
        def start(self, spec, seed):
            cluster = super().start(spec, seed)
            cluster.inject(faults.SlowLaunch(late_pool, 1), 0)
            return cluster

    # Both pools launch, and the small task takes the node that joins first.
    script(
        Submit(
            (
                *submit("task1", 0.5).work,
                *submit("task2", 0.5, gpus=1).work,
                *submit("actor", 1.5).work,
            )
        )
    )
    seen = record(0, 1, OnePoolBootsLate, None).seen[1]
    assert [node.pool for node in seen.nodes if "task1" not in node.work] == [late_pool]
    assert compare(0, OnePoolBootsLate, SimulatedBackend).result == AGREES


def test_a_lost_object_is_made_again_with_the_value_that_its_consumer_was_given(script):
    script(
        submit("object", 2, retries=1),
        submit("task", 2, argument="object"),
        End("task", "finish"),
        crash,
        Read(("object",)),
        End("object", "free"),
    )
    seen = record(0, 1, SimulatedBackend, None).seen
    checksum = seen[2].outcomes["task"][0].removeprefix("running, attempt 1, given ")
    assert seen[5].outcomes["object"] == [f"read {checksum}", "ready, made 2 x"]
    assert [[node.objects for node in each.nodes] for each in seen[5:]] == [[["object"]], []]


def test_one_task_of_a_batch_makes_room_for_the_next(script):
    script(submit("task", 0.25, count=3, gpus=0.75), lambda seen: FinishOne("task", seen.nodes[0]))
    _, before, after = record(0, 1, SimulatedBackend, None).seen
    assert before.outcomes["task"] == ["running, attempt 1", "running, attempt 1", "waiting"]
    assert after.outcomes["task"] == ["finished", "running, attempt 1", "running, attempt 1"]
    assert after.nodes[0].gpus == ["task", "task"]


def test_a_difference_that_real_ray_does_not_repeat_is_a_race(script, short_search, tmp_path):
    script(TWO_NODES_OF_WORK)
    takes, cache = iter([ONE_WORKER_SHORT(), SimulatedBackend()]), Cache(tmp_path)
    verdict = compare(0, lambda: next(takes), SimulatedBackend, cache)
    assert verdict.result == RACED
    assert compare(0, lambda: pytest.fail("real Ray ran"), SimulatedBackend, cache) == verdict


def test_two_takes_that_the_simulator_matches_neither_of_are_no_race(script, short_search):
    script(TWO_NODES_OF_WORK)
    takes = iter([ONE_WORKER_SHORT(), with_spec(max_workers=0)()])
    assert compare(0, lambda: next(takes), SimulatedBackend).result == DIFFERS


def test_a_cached_scenario_needs_no_real_ray(tmp_path):
    first = compare(2, SimulatedBackend, SimulatedBackend, Cache(tmp_path))
    again = compare(2, lambda: pytest.fail("real Ray ran"), SimulatedBackend, Cache(tmp_path))
    assert again == first
    assert (first.result, first.simulator_runs) == (AGREES, 1)
    assert len(first.steps) >= scenarios.STEPS


def test_the_command_shows_a_difference_and_exits_with_1(script, short_search, monkeypatch):
    script(TWO_NODES_OF_WORK)
    monkeypatch.setattr(real, "RealBackend", ONE_WORKER_SHORT)
    result = CliRunner().invoke(main, ["diff", "--seeds", "1"])
    assert result.exit_code == 1
    assert "the closest of 4 runs" in result.stdout
    assert "Replay: fakecluster diff --seed 0 --seeds 1" in result.stdout
    assert "0 agree, 1 differ, 0 raced" in result.stdout


def test_the_commands_json_is_alone_on_standard_output(monkeypatch):
    monkeypatch.setattr(real, "RealBackend", SimulatedBackend)
    result = CliRunner().invoke(main, ["diff", "--seeds", "1", "--seed", "1", "--json"])
    assert result.exit_code == 0
    report = json.loads(result.stdout)
    assert report["counts"] == {"agrees": 1, "differs": 0, "raced": 0}
    assert {"seed", "cluster", "steps", "result", "differences"} <= set(report["scenarios"][0])


@pytest.mark.real_ray
@pytest.mark.parametrize("seed", [1, 2], ids=["objects on v2", "groups on v1"])
def test_the_simulator_agrees_with_real_ray(seed, monkeypatch):
    monkeypatch.setattr(scenarios, "STEPS", 2)
    verdict = compare(seed, RealBackend, SimulatedBackend)
    assert (verdict.result, verdict.differences) == (AGREES, [])

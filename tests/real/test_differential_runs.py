"""The comparison passes on a faithful simulator, and fails on each of several broken ones."""

import dataclasses
import json

import pytest
from click.testing import CliRunner

from fakecluster.backends import real
from fakecluster.backends.real import RealBackend
from fakecluster.backends.simulated import SimulatedBackend
from fakecluster.cli.main import main
from fakecluster.differential import scenarios
from fakecluster.differential.cache import Cache
from fakecluster.differential.comparison import AGREES, DIFFERS, RACED, compare
from fakecluster.runtime.tasks import Task
from fakecluster.world.nodes import Node


def broken_by(owner, name, value):
    class Broken(SimulatedBackend):
        def open(self):
            super().open()
            self._patches.attribute(owner, name, value)

    return Broken


class OneWorkerShort(SimulatedBackend):
    def start(self, spec, seed):
        return super().start(dataclasses.replace(spec, max_workers=1), seed)


NEVER_IDLE = broken_by(Node, "busy", True)
NEVER_RETRIES = broken_by(Task, "spend_retry", lambda task: False)


@pytest.mark.parametrize(
    ("broken", "seed", "noticed_in"),
    [
        (NEVER_IDLE, 1, "nodes per pool"),
        (NEVER_RETRIES, 8, "outcomes"),
        (OneWorkerShort, 0, "demands"),
    ],
    ids=["never idle", "never retries", "one worker short"],
)
def test_a_broken_simulator_differs_from_a_sound_one(broken, seed, noticed_in):
    verdict = compare(seed, SimulatedBackend, broken)
    assert verdict.result == DIFFERS
    assert noticed_in in [difference.what for difference in verdict.differences]


def test_a_difference_that_real_ray_does_not_repeat_is_a_race_and_is_not_kept(tmp_path):
    moods, cache = iter([OneWorkerShort(), SimulatedBackend()]), Cache(tmp_path)
    assert compare(0, lambda: next(moods), SimulatedBackend, cache).result == RACED
    assert cache.load(0) is None


def test_a_cached_scenario_that_agrees_needs_no_real_ray(tmp_path):
    first = compare(2, SimulatedBackend, SimulatedBackend, Cache(tmp_path))
    again = compare(2, lambda: pytest.fail("real Ray ran"), SimulatedBackend, Cache(tmp_path))
    assert again == first
    assert (first.result, len(first.steps)) == (AGREES, scenarios.STEPS)


def test_the_command_shows_a_difference_and_exits_with_1(monkeypatch):
    monkeypatch.setattr(real, "RealBackend", OneWorkerShort)
    result = CliRunner().invoke(main, ["diff", "--seeds", "1"])
    assert result.exit_code == 1
    assert "Replay: fakecluster diff --seed 0 --seeds 1" in result.stdout
    assert "0 agree, 1 differ, 0 raced" in result.stdout


def test_the_commands_json_is_alone_on_standard_output(monkeypatch):
    monkeypatch.setattr(real, "RealBackend", SimulatedBackend)
    result = CliRunner().invoke(main, ["diff", "--seeds", "1", "--seed", "1", "--json"])
    assert result.exit_code == 0
    assert json.loads(result.stdout)["counts"] == {"agrees": 1, "differs": 0, "raced": 0}


@pytest.mark.real_ray
@pytest.mark.parametrize("seed", [0, 1])
def test_the_simulator_agrees_with_real_ray(seed, monkeypatch):
    monkeypatch.setattr(scenarios, "STEPS", 3)
    verdict = compare(seed, RealBackend, SimulatedBackend)
    assert (verdict.result, verdict.differences) == (AGREES, [])

"""The generator, what is kept of a restless cluster, and the cache. No cluster runs here."""

import dataclasses
import json

from fakecluster.tools.diff import scenarios
from fakecluster.tools.diff.observations import Look, NodeView, Observation, shared_by
from fakecluster.tools.diff.runner import Transcript
from fakecluster.tools.diff.scenario_steps import (
    End,
    FinishOne,
    Lose,
    Read,
    RequestResources,
    Submit,
    submitted,
)


def transcript_in_which_all_runs(seed):
    transcript = Transcript([], [Observation()])
    while step := scenarios.draw_step(seed, transcript.steps, transcript.seen[-1]):
        transcript.steps.append(step)
        outcomes = {
            work.name: ["ready" if work.kind == "object" else "running"]
            for work in submitted(transcript.steps)
        }
        transcript.seen.append(Observation([NodeView("a", list(outcomes), {})], outcomes))
    return transcript


def test_a_seed_always_gives_the_same_scenario_and_seeds_cover_every_kind_of_step():
    drawn = [transcript_in_which_all_runs(seed) for seed in range(20)]
    assert drawn == [transcript_in_which_all_runs(seed) for seed in range(20)]
    steps = [step for each in drawn for step in each.steps]
    assert {type(step) for step in steps} == {Submit, End, FinishOne, Read, RequestResources, Lose}
    work = submitted(steps)
    assert {each.kind for each in work} == {"task", "actor", "object", "group"}
    assert {each.kind for each in work if each.group} == {"task", "actor", "object"}
    assert {each.kind for each in work if each.argument} == {"task", "object"}
    assert {0.25, 0.5, 0.75, 1} <= {each.shape.get("GPU") for each in work}
    assert {len(step.work) for step in steps if isinstance(step, Submit)} == {1, 2}


def test_every_theme_meets_both_autoscalers():
    pairs = {
        (scenarios.theme_of(seed), scenarios.draw_cluster(seed).autoscaler) for seed in range(10)
    }
    assert len(pairs) == 10


def test_of_a_restless_cluster_only_what_never_changed_is_kept():
    busy, fleeting = NodeView("a", ["steady"], {}), NodeView("b", [], {"CPU": 1})
    before = Observation(outcomes={"steady": ["running"], "other": ["waiting"]}, demands=["x"])
    after = Observation(outcomes={"steady": ["running"], "other": ["running"]}, demands=["x", "y"])
    looks = [Look(before, {"1": busy, "2": fleeting}), Look(after, {"1": busy, "3": fleeting})]
    kept = Observation([busy], {"steady": ["running"]}, demands=["x"], at_rest=False)
    assert shared_by(looks) == kept


def test_a_kept_transcript_that_lacks_a_part_of_what_is_compared_counts_as_absent():
    transcript = transcript_in_which_all_runs(3)
    transcript.seen[0] = Observation(labels=["a: pool=a"])
    data = json.loads(json.dumps(transcript.as_data(3)))
    assert Transcript.from_data(3, data) == transcript

    del data["seen"][0]["labels"]
    assert Transcript.from_data(3, data) is None


def test_a_kept_transcript_counts_as_absent_once_the_generator_has_changed(monkeypatch):
    data = transcript_in_which_all_runs(3).as_data(3)
    other = dataclasses.replace(scenarios.draw_cluster(3), autoscaler="v1")
    monkeypatch.setattr(scenarios, "draw_cluster", lambda seed: other)
    assert Transcript.from_data(3, data) is None

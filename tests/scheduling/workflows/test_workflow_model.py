import collections
import itertools
import json
import math
import random
import statistics
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.scheduling.workflows import (
    Arrival,
    Centre,
    Job,
    Placement,
    Study,
    System,
    Vm,
    Workload,
    compare,
    heft,
    read_wfformat,
    recipes,
)
from fakecluster.scheduling.workflows.arrival_plan import ALPHAS
from fakecluster.scheduling.workflows.baselines import random_policy
from fakecluster.scheduling.workflows.episode import Episode, default_reward
from fakecluster.scheduling.workflows.generator import generate
from fakecluster.scheduling.workflows.graph import Graph
from fakecluster.sim.kernel.random_streams import stream

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)

SYSTEM = System(
    [Centre("a", [Vm(1, 0.2), Vm(2, 0.5)], [0.1, 0.3, -0.05]), Centre("b", [Vm(3, 1)], [0.2])],
    within_bytes_per_s=100,
    between_bytes_per_s=10,
)


def single(work_s):
    return Workload("single", (Job("only", duration_s=work_s),))


@st.composite
def workflows(draw):
    jobs = []
    for name in draw(st.permutations("abcdefg"))[: draw(st.integers(1, 7))]:
        needs = tuple(job.name for job in jobs if draw(st.booleans()))
        sizes = {need: draw(st.sampled_from([0, 500, 7777])) for need in needs}
        work_s = draw(st.sampled_from([0, 0, 0.1, 100, 1234.5, 20_000]))
        jobs.append(Job(name, duration_s=work_s, needs=needs, input_bytes=sizes))
    return Workload("random", tuple(jobs))


def assert_is_a_schedule(workflow, placements, release_s):
    by_task = {placement.task: placement for placement in placements}
    assert sorted(p.task for p in placements) == sorted(job.name for job in workflow.jobs)
    for job in workflow.jobs:
        placed = by_task[job.name]
        assert placed.start_s >= release_s
        duration_s = job.duration_s / SYSTEM.vms[placed.vm].speed
        assert placed.finish_s - placed.start_s == pytest.approx(duration_s, abs=1e-9)
        for need, size in job.input_bytes.items():
            vms = {by_task[need].vm, placed.vm}
            transfer_s = 0 if len(vms) == 1 else size / (10 if 2 in vms else 100)
            assert placed.start_s >= by_task[need].finish_s + transfer_s
    for one, other in itertools.combinations(placements, 2):
        if one.vm == other.vm:
            assert one.finish_s <= other.start_s or other.finish_s <= one.start_s


@quick
@given(workflows(), st.integers(0, 99), st.booleans())
def test_any_choices_make_a_valid_schedule(workflow, seed, as_heft):
    scenario = Study(system=SYSTEM, arrivals=[Arrival(workflow, at_s=601)]).draw(seed)
    episode, policy = Episode(scenario, as_heft=as_heft), random_policy(seed)
    placements = [episode.place(policy(episode.decision)) for _ in workflow.jobs]
    (plan,) = scenario.plans

    assert episode.done
    assert_is_a_schedule(workflow, placements, release_s=1200)
    assert all(601 - 1e-6 <= time_s <= plan.deadline_s + 1e-6 for time_s in plan.sub_deadlines_s)
    assert episode.missed_deadlines == (max(p.finish_s for p in placements) > plan.deadline_s)
    assert episode.hopeless_deadlines <= episode.missed_deadlines


@quick
@given(workflows())
def test_heft_makes_a_valid_schedule(workflow):
    assert_is_a_schedule(workflow, heft(workflow, SYSTEM), release_s=0)


def test_heft_puts_a_late_task_into_an_earlier_gap():
    system = System([Centre("a", [Vm(1, 1), Vm(1, 1)], [1])])
    jobs = (
        Job("first", duration_s=10),
        Job("left", duration_s=10, needs=("first",)),
        Job("right", duration_s=10, needs=("first",)),
        Job("small", duration_s=5),
    )

    last = heft(Workload("gap", jobs), system)[-1]

    assert (last.task, last.vm, last.start_s, last.finish_s) == ("small", 1, 0, 5)


@pytest.mark.shared
def test_heft_gives_the_recorded_makespans_of_anrg_saga(shared):
    folder = shared / "data" / "workflows"
    expected = json.loads((folder / "expected.json").read_text())["workflows"]
    vms = [Vm(speed, 1) for speed in (1, 1.5, 2, 3)]
    system = System([Centre("only", vms, [1])], within_bytes_per_s=125e6)
    assert len(expected) == 13
    for file, facts in expected.items():
        workflow = read_wfformat(folder / file)
        makespan_s = max(placement.finish_s for placement in heft(workflow, system))
        widths = collections.Counter(Graph(workflow).layers())
        assert makespan_s == pytest.approx(facts["saga_heft_makespan_s"], abs=0.001), file
        assert [widths[layer] for layer in sorted(widths)] == facts["layer_widths_from_exit"]


@quick
@given(st.integers(0, 600), st.integers(0, 600))
def test_cost_is_the_sum_over_the_minutes_touched(start_minute, minutes):
    centre = SYSTEM.centres[0]
    touched = range(start_minute, start_minute + minutes)
    by_minute = sum(centre.usd_per_kwh[minute // 60 % 3] / 60 for minute in touched)

    assert centre.usd_per_kw(touched.start * 60, touched.stop * 60) == pytest.approx(by_minute)


def test_a_very_wide_layer_adds_no_more_than_the_span():
    wide = [Job(f"t{number}", duration_s=20) for number in range(400)]
    join = Job("z", duration_s=20, needs=tuple(job.name for job in wide))
    arrival = Arrival(Workload("wide", (*wide, join)))
    (plan,) = Study(system=SYSTEM, arrivals=[arrival]).draw(0).plans

    assert max(plan.estimate.bottleneck_ranks_s(16)) == 2 * plan.estimate.span_s == 40


def test_there_are_36_triples_of_weights():
    assert len(set(ALPHAS)) == 36
    assert all(min(triple) >= 0.1 and math.isclose(sum(triple), 1) for triple in ALPHAS)


@pytest.mark.parametrize(
    ("at_s", "slot_s", "start_s"), [(0, 600, 0), (1, 600, 600), (600, 600, 600), (7.5, 0, 7.5)]
)
def test_a_workflow_waits_for_the_end_of_its_slot(at_s, slot_s, start_s):
    study = Study(arrivals=[Arrival(single(1), at_s)], slot_s=slot_s)

    assert Episode(study.draw(0)).place(0).start_s == start_s


def test_lateness_is_a_loss_at_any_price_and_no_work_is_free():
    def reward(duration_s, cost_usd):
        return default_reward(Placement("w", "t", 0, 0, duration_s, cost_usd, late_s=5))

    assert (reward(10, 2), reward(10, -2), reward(0, 0)) == (-3, 1, 0)


def test_arrivals_are_poisson_at_the_rate_given():
    study = Study(workflows=single(1), arrivals_per_hour=50)
    times_s = [plan.arrival_s for plan in study.draw(0).plans]
    gaps_s = [later - sooner for sooner, later in itertools.pairwise(times_s)]

    assert times_s[-1] < 24 * 3600
    assert statistics.fmean(gaps_s) == pytest.approx(72, rel=0.1)
    assert statistics.stdev(gaps_s) == pytest.approx(72, rel=0.1)


def test_arrivals_from_a_generator_serve_every_episode():
    study = Study(arrivals=(Arrival(single(1), at_s) for at_s in (9, 5)))

    for seed in (0, 1):
        assert [plan.arrival_s for plan in study.draw(seed).plans] == [5, 9]


def test_fixing_a_setting_changes_no_other_draw():
    free, fixed = Study(duration_s=7200).draw(3), Study(duration_s=7200, rho=0, beta=3).draw(3)

    assert free.plans
    assert [(p.arrival_s, p.graph.work_s) for p in free.plans] == [
        (p.arrival_s, p.graph.work_s) for p in fixed.plans
    ]
    assert (fixed.method.alphas, fixed.method.beta) == (free.method.alphas, 3)
    assert {plan.slack_s for plan in fixed.plans} == {0}


@pytest.mark.parametrize("max_tasks", [10, 11, 12, 30, 200])
def test_generated_workflows_keep_to_their_size(max_tasks):
    draws = stream(0, "test")
    made = [generate(draws, max_tasks) for _ in range(20)]

    assert {workflow.name for workflow in made} == {"mosaic", "pipelines", "hourglass"}
    assert all(max_tasks / 2 - 3 <= len(Graph(w).names) <= max_tasks for w in made)


def test_all_bad_settings_are_named_at_once():
    loop = Workload("loop", (Job("a", needs=("a",)),))
    with pytest.raises(InputError) as caught:
        Study(rho=math.nan, alphas=(1, 1, 1), task_order="x", workflows=[loop, single(-1)])

    sources = [problem.source for problem in caught.value.problems]
    assert sources == ["rho", "alphas", "task_order", "loop", "single"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Vm(0, 1),
        lambda: Vm(1, -1),
        lambda: Centre("a", [], [1]),
        lambda: Centre("a", [Vm(1, 1)], [math.nan]),
        lambda: System([]),
        lambda: System(SYSTEM.centres, within_bytes_per_s=0),
        lambda: System(SYSTEM.centres * 2),
        lambda: Study(arrivals_per_hour=100_000),
    ],
)
def test_an_impossible_system_or_study_is_refused(build):
    with pytest.raises(InputError):
        build()


@pytest.mark.parametrize("vm", [-1, 3])
def test_a_policy_must_choose_a_vm_that_exists(vm):
    study = Study(system=SYSTEM, arrivals=[Arrival(single(1))])
    with pytest.raises(ValueError, match="from 0 to 2"):
        compare(study, [], own={"mine": lambda decision: vm})


def test_recipes_without_wfcommons_give_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "wfcommons", None)
    with pytest.raises(InputError, match=r"pip install 'fakecluster\[wfcommons\]'"):
        Study(recipes="montage", max_tasks=61).draw(0)


@pytest.mark.wfcommons
@pytest.mark.parametrize("recipe", recipes.RECIPES)
def test_a_recipe_repeats_and_leaves_global_randomness_alone(recipe):
    before = random.getstate()
    first, again = (recipes.from_recipe.__wrapped__(recipe, 80, 0) for _ in range(2))

    assert first == again
    assert 60 <= len(first.jobs) <= 80
    assert any(any(job.input_bytes.values()) for job in first.jobs)
    assert random.getstate() == before

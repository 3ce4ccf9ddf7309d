"""Five tasks on a slow, cheap VM and a fast, dear one: the example in docs/scheduling.md."""

import json

import pytest

from fakecluster.scheduling.workflows import Arrival, Centre, Job, Study, System, Vm, Workload
from fakecluster.scheduling.workflows.arrival_plan import TASK_ORDERS, order_scores
from fakecluster.scheduling.workflows.baselines import cheapest_on_time, earliest_finish
from fakecluster.scheduling.workflows.episode import Episode, default_reward

SYSTEM = System(
    [Centre("slow", [Vm(1, 0.2)], [0.07, 0.14]), Centre("fast", [Vm(2, 0.6)], [0.15, 0.10])],
    between_bytes_per_s=1e6,
)
FIVE = Workload(
    "five",
    (
        Job("A", duration_s=150),
        Job("B", duration_s=900, needs=("A",), input_bytes={"A": 30_000_000}),
        Job("C", duration_s=300, needs=("A",)),
        Job("D", duration_s=450, needs=("C",)),
        Job("E", duration_s=150, needs=("B", "D"), input_bytes={"D": 30_000_000}),
    ),
)
ONE = Workload("one", (Job("Z", duration_s=600),))
POLICIES = {
    "earliest-finish": earliest_finish,
    "cheapest-on-time": cheapest_on_time,
    "all-slow": lambda decision: 0,
}


def scenario(*more, task_order="upward-rank"):
    arrivals = [Arrival(FIVE, at_s=3000, rho=0.4), *more]
    study = Study(
        system=SYSTEM, arrivals=arrivals, alphas=(0.2, 0.5, 0.3), beta=4, task_order=task_order
    )
    return study.draw(0)


def play(episode, policy):
    placements = []
    while not episode.done:
        placements.append(episode.place(policy(episode.decision)))
    return placements


def test_the_deadline_is_shared_out_by_bottleneck_rank():
    (plan,) = scenario().plans

    assert (plan.estimate.span_s, plan.deadline_s, plan.estimate.contention) == (830, 4162, 3)
    assert plan.estimate.starts_s == [0, 130, 100, 300, 730]
    assert plan.estimate.layers == [4, 2, 3, 2, 1]
    assert plan.estimate.bottleneck_ranks_s(4) == [850, 716, 648, 446, 100]
    assert plan.sub_deadlines_s == pytest.approx(
        [3136.71, 4003.42, 3549.56, 3962.41, 4162], abs=0.005
    )


@pytest.mark.parametrize(
    ("task_order", "tasks"),
    [("upward-rank", "ABCDE"), ("earliest-start", "ACBDE"), ("sub-deadline", "ACDBE")],
)
def test_each_task_order_gives_its_sequence(task_order, tasks):
    placements = play(Episode(scenario(task_order=task_order)), earliest_finish)

    assert "".join(placement.task for placement in placements) == tasks


def test_the_lighter_workflow_of_a_batch_goes_first():
    batch = scenario(Arrival(ONE, at_s=3000, rho=1))

    assert order_scores(batch.plans, (0.2, 0.5, 0.3)) == pytest.approx([0.966, 0.4538], abs=5e-5)
    assert "".join(p.task for p in play(Episode(batch), earliest_finish)) == "ZABCDE"


@pytest.mark.parametrize(
    ("policy", "on_fast", "finish_s", "cost_usd", "reward", "missed"),
    [
        ("earliest-finish", "ABDE", 3825, 0.019917, -0.019917, 0),
        ("cheapest-on-time", "AB", 3975, 0.018083, -0.018083, 0),
        ("all-slow", "", 4950, 0.012833, -0.032026, 1),
    ],
)
def test_each_policy_gives_its_figures(policy, on_fast, finish_s, cost_usd, reward, missed):
    episode = Episode(scenario())
    placements = play(episode, POLICIES[policy])

    assert "".join(p.task for p in placements if p.vm == 1) == on_fast
    assert placements[-1].finish_s == finish_s
    assert episode.cost_usd == pytest.approx(cost_usd, abs=5e-7)
    assert sum(map(default_reward, placements)) == pytest.approx(reward, abs=5e-7)
    assert (episode.missed_deadlines, episode.late_s) == (missed, missed * (4950 - 4162))


@pytest.mark.shared
def test_every_recorded_number_is_reproduced(shared):
    recorded = json.loads((shared / "specs" / "workflow-example.json").read_text())
    for name, policy in POLICIES.items():
        for p in play(Episode(scenario()), policy):
            task = recorded["policies"][name]["tasks"][p.task]
            assert SYSTEM.centres[p.vm].name == task["vm"]
            assert [
                p.start_s,
                p.finish_s,
                p.cost_usd,
                p.late_s,
                default_reward(p),
            ] == pytest.approx([task[key] for key in ("start", "finish", "cost", "late", "reward")])
    for task_order, names in zip(TASK_ORDERS, recorded["plan"]["orders"], strict=True):
        (plan,) = scenario(task_order=task_order).plans
        assert [plan.graph.names[task] for task in plan.order] == names
        assert dict(zip("ABCDE", plan.sub_deadlines_s, strict=True)) == pytest.approx(
            recorded["plan"]["sub_deadline"]
        )

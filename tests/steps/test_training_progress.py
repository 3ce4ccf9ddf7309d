import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.sim.kernel.clock import NS_PER_S as S
from fakecluster.spec.training import StepPlan, Training
from fakecluster.steps.slow_ranks_and_links import diagnose
from fakecluster.tools.replay.training_progress import Conditions, TrainingProgress
from fakecluster.tools.replay.training_trace import step_trace


def conditions(compute=1, link=1, nodes="aabb"):
    """Four ranks, the last two on the node that may be slow."""
    return Conditions(tuple(nodes), (1, 1, compute, compute), (1, 1, link, link))


def started(under=None, **settings):
    settings = {"ranks": 4, "steps": 10, "cycle": (StepPlan(7, 2, 1),), **settings}
    progress = TrainingProgress(Training(**settings))
    progress.start(0, under or conditions())
    return progress


@pytest.mark.parametrize(
    ("under", "step_s"),
    [
        (conditions(), 10),
        (conditions(compute=2), 17),
        (conditions(link=3), 14),
        (conditions(compute=2, link=3), 21),
        (conditions(link=3, nodes="bbbb"), 10),
    ],
)
def test_the_slowest_node_and_link_set_the_pace(under, step_s):
    assert started(under).finish_ns == 10 * step_s * S


def test_no_checkpoint_follows_the_last_step():
    progress = started(checkpoint_every=5, checkpoint_s=3)
    assert progress.finish_ns / S == progress.training.healthy_duration_s == 103


@pytest.mark.parametrize(("at_s", "kept", "lost"), [(42, 0, 4), (43, 4, 0), (60, 4, 2)])
def test_only_a_checkpoint_written_in_full_survives(at_s, kept, lost):
    progress = started(checkpoint_every=4, checkpoint_s=3)
    progress.interrupt(at_s * S)
    assert (progress.kept_steps, progress.lost_steps) == (kept, lost)


def test_a_short_fault_shows_in_the_sample_of_a_billion_steps():
    progress = started(steps=10**9)
    progress.change(12_345 * S, conditions(compute=2))
    progress.change(12_355 * S, conditions())
    assert progress.finish_ns == (10**10 + 7) * S
    progress.finish()
    trace = step_trace(progress, max_records=400)
    assert 300 < len(trace.times) <= 400
    found = diagnose(trace).findings
    assert [(one.rank, one.steps) for one in found] == [(2, (1236,)), (3, (1236,))]


def second_by_second(training, happenings):
    """The same rules, the slow way: the finish, and each kept step's duration."""
    done, kept, factor, now = [], 0, 1, 0
    phase, left_s = "pause", 0
    while True:
        if left_s == 0 and phase == "step":
            if len(done) == training.steps:
                return now, done
            if len(done) % training.checkpoint_every == 0:
                phase, left_s = "checkpoint", training.checkpoint_s
        if left_s == 0 and phase == "checkpoint":
            kept = len(done)
        if happenings.get(now) == "interrupt":
            done, phase, left_s = done[:kept], "pause", training.restart_s
        elif now in happenings:
            factor = happenings[now]
        if left_s == 0:
            plan = training.cycle[len(done) % len(training.cycle)]
            phase, left_s = "step", plan.compute_s * factor + plan.communication_s
            done.append(left_s)
        now, left_s = now + 1, left_s - 1


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    cycle=st.lists(
        st.builds(StepPlan, st.integers(1, 3), st.integers(0, 2)), min_size=1, max_size=3
    ),
    steps=st.integers(1, 14),
    every=st.integers(1, 5),
    pauses_s=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    happenings=st.dictionaries(st.integers(0, 40), st.sampled_from([1, 2, 3, "interrupt"])),
)
def test_the_arithmetic_agrees_with_stepping_through(cycle, steps, every, pauses_s, happenings):
    progress = started(
        cycle=tuple(cycle),
        steps=steps,
        checkpoint_every=every,
        checkpoint_s=pauses_s[0],
        restart_s=pauses_s[1],
    )
    under = conditions()
    for at_s, what in sorted(happenings.items()):
        if at_s * S >= progress.finish_ns:
            break
        if what == "interrupt":
            progress.interrupt(at_s * S)
            progress.start(at_s * S, under)
        else:
            under = conditions(compute=what)
            progress.change(at_s * S, under)
    finish_s = progress.finish_ns / S
    progress.finish()
    times = step_trace(progress).times
    durations_s = [time.duration_us / 1e6 for key, time in times.items() if key.rank == 0]
    assert (finish_s, durations_s) == second_by_second(progress.training, happenings)

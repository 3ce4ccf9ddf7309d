import heapq
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster.errors import InputError
from fakecluster.job_order import levels, queue
from fakecluster.job_order.graph import JobGraph
from fakecluster.spec.workload import Job, Workload


def start_times(jobs, order, cpus, strict=False, targets=()):
    """Run the queue on one machine."""
    graph = JobGraph(Workload("test", tuple(jobs), targets=targets))
    sizes = [job.cpus or 1 for job in graph.jobs]
    waiting = queue.JobQueue(graph, sizes, order, strict)
    starts, running, now = {}, [], 0

    def try_start(job):
        if sizes[job] + sum(sizes[other] for _, other in running) > cpus:
            return False
        starts[graph.jobs[job].name] = now
        heapq.heappush(running, (now + graph.jobs[job].duration_s, job))
        return True

    for job in waiting.without_needs():
        waiting.add(job)
    waiting.start_ready(try_start)
    while running:
        now = running[0][0]
        while running and running[0][0] == now:
            for freed in waiting.finish(heapq.heappop(running)[1]):
                waiting.add(freed)
        waiting.start_ready(try_start)
    return starts


def start_times_by_definition(jobs, cpus, strict):
    """Levels as exact fractions, worked out afresh at every instant."""
    needed = {need for job in jobs for need in job.needs}
    starts, now = {}, 0
    while len(starts) < len(jobs):
        ends = {job: starts[job.name] + job.duration_s for job in jobs if job.name in starts}
        finished = {job.name for job, end in ends.items() if end <= now}
        level = {job.name: Fraction(job.name not in needed) for job in jobs}
        for job in reversed(jobs):
            left = set(job.needs) - finished
            for need in left:
                level[need] = max(level[need], level[job.name] / (10 * len(left)))
        free = cpus - sum(job.cpus for job, end in ends.items() if end > now)
        ready = [job for job in jobs if job.name not in starts and finished >= set(job.needs)]
        for job in sorted(ready, key=lambda job: (-level[job.name], job.name)):
            if job.cpus <= free:
                starts[job.name], free = now, free - job.cpus
            elif strict:
                break
        now += 1
    return starts


class HashableJob(Job):
    __hash__ = object.__hash__


@st.composite
def graphs(draw):
    names = draw(st.permutations("abcdefghijklmnopqr"))[: draw(st.integers(1, 18))]
    return [
        HashableJob(
            name,
            needs=tuple(draw(st.lists(st.sampled_from(names[:n]), max_size=5))) if n else (),
            cpus=draw(st.integers(1, 2)),
            duration_s=draw(st.integers(1, 3)),
        )
        for n, name in enumerate(names)
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(graphs(), st.integers(2, 3), st.booleans(), st.sampled_from([1, 2, 3, 32]))
def test_priority_order_follows_the_definition_of_levels(jobs, cpus, strict, anchor_fan_in):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "Levels", lambda graph: levels.Levels(graph, anchor_fan_in))
        starts = start_times(jobs, "priority", cpus, strict)
    assert starts == start_times_by_definition(jobs, cpus, strict)


def test_levels_at_the_bottom_of_long_chains_still_differ():
    def chain(name, length):
        return [Job(f"{name}{n}", needs=(f"{name}{n - 1}",) * bool(n)) for n in range(length)]

    starts = start_times([*chain("a", 501), *chain("b", 500)], "priority", cpus=1)
    assert next(iter(starts)) == "b0"


def test_fifo_takes_jobs_as_they_become_ready():
    jobs = [Job("z", duration_s=1), Job("b", needs=("z",), duration_s=1), Job("a", duration_s=1)]
    assert start_times(jobs, "fifo", cpus=1) == {"z": 0, "a": 1, "b": 2}


def test_critical_path_starts_the_longest_chain_first():
    jobs = [Job("a", duration_s=5), Job("b", duration_s=1), Job("c", needs=("b",), duration_s=9)]
    assert start_times(jobs, "critical-path", cpus=1) == {"b": 0, "c": 1, "a": 10}


@pytest.mark.parametrize(("strict", "small_starts_s"), [(False, 0), (True, 20)])
def test_only_the_strict_mode_keeps_a_small_job_behind_a_large_one(strict, small_starts_s):
    jobs = [Job(name, cpus=n, duration_s=10) for name, n in (("a", 1), ("big", 2), ("small", 1))]
    assert start_times(jobs, "fifo", 2, strict)["small"] == small_starts_s


def test_a_finished_job_hides_what_is_behind_it():
    jobs = [Job("raw"), Job("clean", needs=("raw",), done=True), Job("plot", needs=("clean",))]
    assert start_times([*jobs, Job("old", done=True)], "priority", cpus=1) == {"plot": 0}


def test_only_targets_and_their_needs_run():
    jobs = [Job("a"), Job("b", needs=("a",)), Job("c", needs=("b",))]
    assert set(start_times(jobs, "fifo", cpus=1, targets=("b",))) == {"a", "b"}


def test_a_cycle_is_refused_by_name():
    jobs = (Job("a", needs=("c",)), Job("b", needs=("a",)), Job("c", needs=("b",)))
    with pytest.raises(InputError, match="a -> c -> b -> a"):
        JobGraph(Workload("test", jobs))

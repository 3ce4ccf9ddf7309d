"""The generator, its rules against races, and the cache. No cluster runs here."""

import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakecluster import InputError, Pool
from fakecluster.differential import scenarios
from fakecluster.differential.cache import Cache
from fakecluster.differential.races import Position
from fakecluster.differential.steps import End, Lose, NodeView, Observation, Submit, Transcript
from fakecluster.spec.pools import ClusterSpec

SPEC = ClusterSpec(pools=(Pool("a", cpus=2, max_workers=2), Pool("b", cpus=4, max_workers=2)))
RUNNING = "running, attempt 1"


def task(name, cpus, **options):
    return Submit(name, "task", {"CPU": cpus}, **options)


def group(strategy, cpus, count):
    return Submit("group", "group", {"CPU": cpus}, count, strategy=strategy)


def node(pool, free, *work):
    return NodeView(pool, list(work), {"CPU": free})


def position(nodes=(), running=(), waiting=()):
    outcomes = {work.name: [RUNNING] for work in running}
    outcomes |= {work.name: ["waiting"] * work.count for work in waiting}
    work = {each.name: each for each in (*running, *waiting)}
    return Position(SPEC, work, Observation(list(nodes), outcomes))


def test_work_may_have_several_nodes_to_choose_from_but_no_tie():
    assert position([node("a", 2), node("b", 2)]).is_forced(task("new", 1))
    assert not position([node("a", 2), node("b", 3)]).is_forced(task("new", 1))


def test_a_batch_must_fill_the_only_pool_that_fits_it():
    assert position().is_forced(task("new", 3, count=2))
    assert not position().is_forced(task("new", 2, count=2))
    assert not position().is_forced(task("new", 1, count=3, pool="a"))


def test_a_group_over_new_nodes_must_need_one_for_each_bundle():
    assert position().is_forced(group("STRICT_SPREAD", 1, 3))
    assert position().is_forced(group("SPREAD", 3, 2))
    assert not position().is_forced(group("SPREAD", 1, 2))
    assert not position().is_forced(group("STRICT_SPREAD", 3, 3))


def test_freed_room_may_have_one_heir_but_not_two():
    nodes, running = [node("b", 0, "old")], [task("old", 4)]
    first, second, impossible = task("first", 3), task("second", 4), task("impossible", 5)
    assert position(nodes, running, [first, impossible]).is_forced(End("old", "finish"))
    assert not position(nodes, running, [first, second]).is_forced(End("old", "finish"))


def test_a_lost_node_may_displace_one_unit_but_not_two():
    doomed = node("b", 0, "x", "y")
    once = position([doomed], [task("x", 2, retries=1), task("y", 2)])
    twice = position([doomed], [task("x", 2, retries=1), task("y", 2, retries=1)])
    assert once.is_forced(Lose(doomed, "crash"))
    assert not twice.is_forced(Lose(doomed, "crash"))


def test_displaced_work_may_not_choose_between_old_room_and_a_replacement():
    doomed, work = node("b", 3, "x"), {"x": task("x", 1, retries=1)}
    seen = Observation([node("a", 2), doomed], {"x": [RUNNING]})
    crash = Lose(doomed, "crash")
    assert Position(SPEC, work, seen).is_forced(crash)
    assert not Position(SPEC.with_pool("b", min_workers=1), work, seen).is_forced(crash)


def transcript_in_which_all_waits(seed):
    transcript = Transcript([], [Observation()])
    while step := scenarios.draw_step(seed, transcript.steps, transcript.seen[-1]):
        transcript.steps.append(step)
        outcomes = {each.name: ["waiting"] for each in transcript.steps}
        transcript.seen.append(Observation(outcomes=outcomes))
    return transcript


def test_a_seed_always_gives_the_same_scenario_and_seeds_cover_every_kind_of_work():
    drawn = [transcript_in_which_all_waits(seed) for seed in range(20)]
    assert drawn == [transcript_in_which_all_waits(seed) for seed in range(20)]
    submitted = [step for each in drawn for step in each.steps if isinstance(step, Submit)]
    assert {step.kind for step in submitted} == {"task", "actor", "group"}
    assert {scenarios.draw_cluster(seed).autoscaler for seed in range(2)} == {"v1", "v2"}


def test_the_cache_returns_what_it_was_given_unless_the_generator_has_changed(
    tmp_path, monkeypatch
):
    cache, transcript = Cache.create(tmp_path / "new"), transcript_in_which_all_waits(3)
    assert cache.load(3) is None
    cache.save(3, transcript)
    assert cache.load(3) == transcript

    other = dataclasses.replace(scenarios.draw_cluster(3), autoscaler="v1")
    monkeypatch.setattr(scenarios, "draw_cluster", lambda seed: other)
    assert cache.load(3) is None


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(at=st.integers(0, 1000), length=st.integers(0, 20), junk=st.binary(max_size=8))
def test_a_damaged_cache_file_counts_as_absent(tmp_path_factory, at, length, junk):
    cache, transcript = Cache(tmp_path_factory.getbasetemp()), transcript_in_which_all_waits(3)
    cache.save(3, transcript)
    whole = cache.path(3).read_bytes()
    cache.path(3).write_bytes(whole[:at] + junk + whole[at + length :])
    assert cache.load(3) in (None, transcript)


def test_a_cache_folder_that_cannot_be_made_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Name another folder"):
        Cache.create(tmp_path / "file" / "cache")

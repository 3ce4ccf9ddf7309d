"""What is left from an earlier cluster is never taken for a part of the present one."""

import gc
import pickle
from types import SimpleNamespace

import pytest
import ray
from ray.exceptions import GetTimeoutError
from ray.util.placement_group import placement_group_table, remove_placement_group

from fakecluster.rayside.versions import release

from .support import Runner, eventually, get, run


@ray.remote
def count_to(last):
    for number in range(last):
        yield number + 1


def start_and_use(word):
    """The same steps each time, so that a simulated cluster gives out the same ids."""
    ray.init(num_cpus=2, include_dashboard=False)
    made = SimpleNamespace(
        put=ray.put(word),
        result=run.remote(lambda: word),
        actor=Runner.remote(),
        generator=count_to.remote(2),
        group=ray.util.placement_group([{"CPU": 1}]),
    )
    assert get([made.result, made.actor.run.remote(lambda: word)]) == [word, word]
    get(made.group.ready())
    return made


@pytest.fixture
def both():
    old = start_and_use("old")
    ray.shutdown()
    yield old, start_and_use("new")
    ray.shutdown()


def test_an_old_ref_is_refused(both):
    old, new = both
    for ref in (old.put, old.result):
        for use in (get, lambda ref: ray.wait([ref]), lambda ref: run.remote(str, ref)):
            with pytest.raises(ValueError, match="owner is unknown"):
                use(ref)
    assert get([new.put, new.result]) == ["new", "new"]


def test_an_old_handle_is_refused(both, backend):
    if backend.name == "real" and release() < (2, 54):
        pytest.skip("older releases abort the driver")
    old, new = both
    assert old.actor != new.actor
    with pytest.raises(Exception, match="different cluster"):
        old.actor.run.remote(int)
    with pytest.raises(
        ValueError if release() < (2, 54) else ray.exceptions.ActorHandleNotFoundError
    ):
        ray.kill(old.actor)
    assert get(new.actor.run.remote(int)) == 0


def test_removing_an_old_group_leaves_the_new_one(both):
    old, new = both
    assert old.group.id != new.group.id
    remove_placement_group(old.group)
    assert placement_group_table(new.group)["state"] == "CREATED"


def test_dropping_what_is_old_frees_nothing_new(both):
    old, new = both
    vars(old).clear()
    gc.collect()
    assert [get(item) for item in new.generator] == [1, 2]
    assert get([new.put, new.actor.run.remote(int)]) == ["new", 0]


def test_a_ref_that_plain_pickle_outlasted_is_never_ready(both):
    ref = ray.put(1)
    blob = pickle.dumps(ref)
    assert get(pickle.loads(blob)) == 1
    del ref
    eventually(lambda: len(ray.wait([pickle.loads(blob)], timeout=0.1)[0]), 0)
    with pytest.raises(GetTimeoutError):
        ray.get(pickle.loads(blob), timeout=0.5)

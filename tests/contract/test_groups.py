import threading

import pytest
import ray
from ray import exceptions as errors
from ray.util import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

from fakecluster.rayside.versions import release

from .support import Runner, error_of, eventually, free, get, here, inside, pending, run

pytestmark = pytest.mark.usefixtures("one_node")


@pytest.fixture
def group():
    group = placement_group([{"CPU": 1}, {"CPU": 1, "disk": 1}], name="team")
    get(group.ready())
    yield group
    remove_placement_group(group)
    eventually(free, 2)


def test_the_table_and_the_name_lead_to_the_group(group):
    row = placement_group_table(group)
    assert (row["name"], row["strategy"], row["state"]) == ("team", "PACK", "CREATED")
    assert row["stats"]["scheduling_state"] == "FINISHED"
    assert get_placement_group("team").bundle_specs == [{"CPU": 1}, {"CPU": 1, "disk": 1}]
    assert get(group.ready()) == group
    with pytest.raises(errors.RaySystemError, match="already exists"):
        placement_group([{"CPU": 1}], name="team")


@pytest.mark.parametrize("capture", [True, None])
def test_children_join_the_group_only_if_captured(group, capture):
    def parent():
        child = run.options(num_cpus=0).remote(lambda: get_current_placement_group())
        return get_current_placement_group(), ray.get(child)

    found = get(run.options(**inside(group, capture=capture)).remote(parent))
    assert found == (group, group if capture else None)


def test_work_without_an_index_takes_each_resource_from_any_bundle(group, gate):
    second = run.options(**inside(group, 1)).remote(gate.wait)
    gate.expect(1)
    either = run.options(resources={"disk": 1}, **inside(group)).remote(gate.wait)
    gate.expect(2)
    eventually(lambda: free(f"CPU_group_0_{group.id.hex()}"), 0)
    gate.open()
    get([second, either])
    eventually(lambda: free(f"disk_group_1_{group.id.hex()}"), 1)


def test_a_default_actor_in_a_group_holds_no_cpu(group):
    actor = Runner.options(**inside(group, 0)).remote()
    get(actor.run.remote(int))
    assert get(run.options(**inside(group, 0)).remote(int)) == 0


def test_removal_kills_running_work_and_fails_what_is_queued(group, gate):
    running = run.options(max_retries=0, **inside(group, 0)).remote(gate.wait)
    member = Runner.options(num_cpus=1, **inside(group, 1)).remote()
    call = member.run.remote(gate.wait)
    gate.expect(2)
    queued = Runner.options(num_cpus=1, **inside(group, 0)).remote()
    queued_call = queued.run.remote(int)
    assert pending(queued_call)
    remove_placement_group(group)
    found = [type(error_of(ref)) for ref in (running, call, queued_call)]
    assert found == [
        errors.WorkerCrashedError,
        errors.ActorDiedError,
        errors.ActorUnschedulableError,
    ]


def test_work_that_comes_after_the_removal_waits_for_good(group, gate):
    retried = run.options(**inside(group)).remote(gate.wait)
    restarted = Runner.options(max_restarts=1, **inside(group)).remote()
    interrupted = restarted.run.remote(gate.wait)
    gate.expect(2)
    remove_placement_group(group)
    eventually(free, 2)
    assert type(error_of(interrupted)) is errors.ActorUnavailableError
    assert placement_group_table(group)["bundles_to_node_id"][0] == here()
    late, actor = run.options(**inside(group)).remote(int), Runner.options(**inside(group)).remote()
    assert pending(retried, late, actor.run.remote(int))
    ray.cancel(late)
    ray.cancel(retried)


def test_a_removed_group_never_becomes_ready():
    group = placement_group([{"CPU": 9}], name="huge")
    early = group.ready()
    assert not group.wait(1)
    state = "INFEASIBLE" if release() >= (2, 54) else "NO_RESOURCES"
    eventually(lambda: placement_group_table(group)["stats"]["scheduling_state"], state)
    remove_placement_group(group)
    if release() < (2, 55):  # `ready` is a task in the group, and nothing tells it of the removal
        assert pending(early, group.ready())
    else:
        assert type(error_of(early)) is errors.TaskPlacementGroupRemoved
        assert type(error_of(group.ready())) is errors.TaskPlacementGroupRemoved
    with pytest.raises(Exception, match="does not exist"):
        group.wait(40)
    with pytest.raises(ValueError):
        get_placement_group("huge")


def test_a_wait_fails_when_its_group_is_removed_meanwhile():
    group = placement_group([{"CPU": 9}])
    threading.Timer(0.5, remove_placement_group, [group]).start()
    with pytest.raises(Exception, match="does not exist"):
        group.wait(40)


def test_a_waiting_group_takes_what_another_gives_up(group):
    second = placement_group([{"CPU": 2}])
    assert not second.wait(1)
    remove_placement_group(group)
    assert second.wait(40)
    remove_placement_group(second)


def test_a_group_outlives_the_actor_that_made_it_while_the_job_runs():
    maker = Runner.remote()
    group = get(maker.run.remote(lambda: placement_group([{"CPU": 1}])))
    get(group.ready())
    ray.kill(maker)
    assert get(run.options(**inside(group)).remote(int)) == 0
    remove_placement_group(group)


def test_a_group_goes_with_the_life_of_the_detached_actor_that_made_it():
    maker = Runner.options(lifetime="detached", max_restarts=1, max_task_retries=1).remote()
    group = get(maker.run.remote(placement_group, [{"disk": 1}]))
    get(group.ready())
    assert placement_group_table(group)["stats"]["scheduling_attempt"] == 1
    ray.kill(maker, no_restart=False)
    eventually(lambda: placement_group_table(group)["state"], "REMOVED")
    ray.kill(maker)

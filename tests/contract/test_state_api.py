import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
from ray.util import placement_group, remove_placement_group, state

from .support import LARGE, Runner, error_of, eventually, finish, get, here, inside, run

pytestmark = pytest.mark.usefixtures("one_node")


def states_of(name):
    rows = state.list_tasks(filters=[("name", "=", name)])
    return sorted((row.attempt_number, row.state, row.error_type) for row in rows)


def test_tasks_are_listed_by_attempt_and_state(gate):
    running = run.options(name="running").remote(gate.wait)
    blocked = run.options(name="blocked").remote(print, running)
    stuck = run.options(name="stuck", num_cpus=9).remote(int)
    failed = run.options(name="failed", retry_exceptions=True, max_retries=1).remote(divmod, 1, 0)
    error_of(failed)
    eventually(lambda: states_of("running"), [(0, "RUNNING", None)])
    eventually(lambda: states_of("blocked"), [(0, "PENDING_ARGS_AVAIL", None)])
    eventually(lambda: states_of("stuck"), [(0, "PENDING_NODE_ASSIGNMENT", None)])
    both = [(attempt, "FAILED", "TASK_EXECUTION_EXCEPTION") for attempt in (0, 1)]
    eventually(lambda: states_of("failed"), both)
    assert "ZeroDivisionError" in state.get_task(failed.task_id().hex())[0].error_message
    ray.cancel(stuck)
    gate.open()
    get(blocked)
    eventually(lambda: states_of("stuck"), [(0, "FAILED", "TASK_CANCELLED")])
    eventually(lambda: states_of("running"), [(0, "FINISHED", None)])
    row = state.get_task(running.task_id().hex())
    assert (row.func_or_class_name, row.type, row.node_id) == ("run", "NORMAL_TASK", here())
    assert row.required_resources == {"CPU": 1}
    assert state.summarize_tasks()["cluster"]["total_tasks"] >= 5


def test_actors_are_listed_in_every_state():
    def names(*filters):
        rows = state.list_actors(filters=list(filters))
        return sorted(row.name for row in rows if row.name)  # other tests leave nameless ones

    alive, dead = (Runner.options(name=name).remote() for name in ("alive", "dead"))
    waiting = Runner.options(name="waiting", num_cpus=9).remote()
    get([alive.run.remote(int), dead.run.remote(int)])
    ray.kill(dead)
    eventually(lambda: names(("state", "=", "DEAD")), ["dead"])
    assert names(("state", "!=", "dead"), ("class_name", "=", "Runner")) == ["alive", "waiting"]
    assert state.get_actor(waiting._actor_id.hex()).state == "PENDING_CREATION"
    row = state.get_actor(alive._actor_id.hex())
    assert (row.node_id, row.is_detached, row.required_resources) == (here(), False, {})
    cause = state.get_actor(dead._actor_id.hex()).death_cause
    assert "ray.kill" in cause["actor_died_error_context"]["error_message"]
    assert (
        state.get_worker(
            get(alive.run.remote(lambda: ray.get_runtime_context().get_worker_id()))
        ).pid
        == row.pid
    )

    def named_dead():
        counts = state.summarize_actors()["cluster"]["summary"]["Runner"]["state_counts"]
        assert counts["PENDING_CREATION"] == 1
        rows = state.list_actors(filters=[("state", "=", "DEAD"), ("class_name", "=", "Runner")])
        return counts["DEAD"] - sum(not row.name for row in rows)

    eventually(named_dead, 1)
    assert state.get_actor("ab" * 16) is None


def test_groups_and_nodes_are_listed():
    group = placement_group([{"CPU": 1}], name="listed")
    get(run.options(name="member", **inside(group)).remote(int))
    row = state.get_placement_group(group.id.hex())
    assert (row.name, row.state, row.bundles[0]["node_id"]) == ("listed", "CREATED", here())
    remove_placement_group(group)
    assert [row.name for row in state.list_placement_groups(filters=[("state", "=", "REMOVED")])]
    [node] = state.list_nodes(filters=[("is_head_node", "=", True)])
    assert (node.state, node.resources_total["GPU"]) == ("ALIVE", 2)
    assert state.get_node(here()).node_id == node.node_id


def test_jobs_are_listed():
    pytest.importorskip("pydantic")  # without it, Ray's JobState has no fields
    jobs = {job.job_id: job.status for job in state.list_jobs()}
    assert jobs[ray.get_runtime_context().get_job_id()] == "RUNNING"


def test_objects_are_listed_with_their_size():
    ref = run.remote(bytes, LARGE)
    finish(ref)
    [row] = state.list_objects(filters=[("object_id", "=", ref.hex())])
    assert row.object_size == pytest.approx(LARGE, abs=100)
    assert (row.task_status, row.reference_type) == ("FINISHED", "LOCAL_REFERENCE")


def test_a_limit_truncates_and_an_unknown_column_is_refused():
    get([run.options(name="many").remote(int) for _ in range(3)])
    eventually(lambda: len(states_of("many")), 3)
    assert len(state.list_tasks(limit=2, raise_on_missing_output=False)) == 2
    with pytest.raises(state.exception.RayStateApiException, match="not supported"):
        state.list_nodes(filters=[("colour", "=", "red")])


def test_a_worker_that_has_ended_is_listed_with_its_reason():
    def end_of(pid):
        rows = state.list_workers(filters=[("pid", "=", pid)], detail=True)
        return [(row.is_alive, row.exit_type, row.end_time_ms >= row.start_time_ms) for row in rows]

    killed, leaver, crasher = actors = [Runner.options(num_cpus=0).remote() for _ in range(3)]
    pids = get([actor.run.remote(lambda: os.getpid()) for actor in actors])
    eventually(lambda: end_of(pids[0]), [(True, None, False)])
    ray.kill(killed)
    error_of(leaver.run.remote(ray.actor.exit_actor))
    error_of(crasher.run.remote(lambda: os._exit(3)))
    reasons = ("INTENDED_SYSTEM_EXIT", "INTENDED_USER_EXIT", "SYSTEM_ERROR")
    eventually(lambda: list(map(end_of, pids)), [[(False, reason, True)] for reason in reasons])


def test_a_task_may_ask_not_to_be_listed():
    get(run.options(name="unlisted", enable_task_events=False).remote(int))
    get(run.options(name="listed").remote(int))
    eventually(lambda: states_of("listed"), [(0, "FINISHED", None)])
    assert states_of("unlisted") == []


def test_a_call_is_the_parent_of_what_its_thread_submits_and_is_named_by_its_actors_repr():
    @ray.remote(num_cpus=0)
    class Shard:
        def __repr__(self):
            return "shard-7"

        def load(self):
            with ThreadPoolExecutor() as threads:
                threads.submit(lambda: get(run.options(name="part").remote(int))).result()

    shard = Shard.remote()
    get(call := shard.load.remote())
    calls = [("actor_id", "=", shard._actor_id.hex()), ("type", "=", "ACTOR_TASK")]
    eventually(lambda: [row.name for row in state.list_tasks(filters=calls)], ["shard-7.load"])
    eventually(
        lambda: [row.parent_task_id for row in state.list_tasks(filters=[("name", "=", "part")])],
        [call.task_id().hex()],
    )

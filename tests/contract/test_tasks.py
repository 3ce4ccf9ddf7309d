import os
import signal
import sys
import time

import numpy as np
import psutil
import pytest
import ray
from ray import exceptions as errors

from .support import LARGE, error_of, eventually, finish, free, get, pending, run

pytestmark = pytest.mark.usefixtures("one_node")


def test_a_task_error_is_also_of_its_own_type_and_reaches_dependants():
    failed = run.remote(lambda: {}["missing"])
    for ref in (failed, run.remote(print, failed), run.remote(lambda r: ray.get(r), [failed])):
        error = error_of(ref)
        assert isinstance(error, errors.RayTaskError) and isinstance(error, KeyError)
        assert type(error.cause) is KeyError


@pytest.mark.parametrize(
    ("retry_exceptions", "runs"), [(False, 1), (True, 3), ([KeyError], 1), ([ArithmeticError], 3)]
)
def test_only_the_listed_exceptions_are_retried(gate, retry_exceptions, runs):
    task = run.options(max_retries=2, retry_exceptions=retry_exceptions)
    assert isinstance(error_of(task.remote(lambda: gate.arrive() / 0)), ZeroDivisionError)
    assert gate.arrivals() == runs


@pytest.mark.parametrize(
    "end",
    [lambda: os._exit(0), lambda: sys.exit(1), lambda: os.kill(os.getpid(), signal.SIGKILL)],
    ids=["os._exit", "sys.exit", "os.kill"],
)
def test_a_task_that_ends_its_worker_is_retried_and_then_fails(gate, end):
    ref = run.options(max_retries=1).remote(lambda: (gate.arrive(), end()))
    assert type(error_of(ref)) is errors.WorkerCrashedError
    assert gate.arrivals() == 2


def test_max_calls_retires_a_worker():
    once = ray.remote(max_calls=1)(lambda: os.getpid())
    assert get(once.remote()) != get(once.remote())


def test_several_results_must_match_num_returns():
    def two():
        yield from "ab"

    assert get(run.options(num_returns=2).remote(lambda: "ab")) == ["a", "b"]
    assert get(ray.remote(num_returns=2)(two).remote()) == ["a", "b"]
    assert run.options(num_returns=0).remote(print) is None
    assert isinstance(error_of(run.options(num_returns=3).remote(lambda: "ab")[0]), ValueError)


def test_a_generator_with_too_few_values_keeps_those_that_it_made():
    @ray.remote(num_returns=3)
    def short():
        yield from "ab"

    first, second, third = short.remote()
    assert get([first, second]) == ["a", "b"]
    assert isinstance(error_of(third), ValueError)


def test_what_cannot_be_pickled_is_a_type_error():
    with pytest.raises(TypeError, match="Could not serialize the argument"):
        run.remote(print, (x for x in ()))
    with pytest.raises(TypeError):
        ray.put(x for x in ())
    assert isinstance(error_of(run.remote(lambda: [(x for x in ())])), TypeError)


@pytest.mark.parametrize("size", [4, LARGE])
def test_arrays_come_back_whole_and_read_only(size):
    numbers = list(range(size))
    for array in get([run.remote(np.arange, size), ray.put(np.arange(size))]):
        assert (array.tolist(), array.flags.writeable) == (numbers, False)
    seen = run.remote(lambda array: (array.tolist(), array.flags.writeable), np.arange(size))
    assert get(seen) == (numbers, False)


def test_only_top_level_refs_are_resolved():
    ref = ray.put(b"raw")
    assert get(run.remote(lambda a, b: (a, b), ref, [ref])) == (b"raw", [ref])


def test_wait_keeps_the_order_given(gate):
    slow, quick, put = run.remote(gate.wait), run.remote(int), ray.put(1)
    assert ray.wait([slow, quick, put], num_returns=2, timeout=40) == ([quick, put], [slow])
    assert ray.wait([put, slow, quick], num_returns=3, timeout=0) == ([put, quick], [slow])


def test_a_task_runs_on_after_its_ref_is_dropped(gate):
    run.remote(lambda: (time.sleep(0.2), gate.arrive()))
    gate.expect(1)


def test_a_task_waiting_for_children_lends_its_cpu():
    def parent():
        child = run.options(num_cpus=2).remote(lambda: "child")
        ray.wait([child])
        return ray.get(child)

    assert get(run.options(num_cpus=2).remote(parent)) == "child"


def test_cancel_interrupts_a_task_and_runs_its_finally_block(gate):
    def careful():
        try:
            gate.wait()
        finally:
            gate.arrive()

    ref = run.remote(careful)
    dependant = run.remote(print, ref)
    gate.expect(1)
    ray.cancel(ref)
    assert isinstance(error_of(ref), errors.TaskCancelledError)
    assert isinstance(error_of(dependant), errors.TaskCancelledError)
    assert gate.arrivals() == 2


def test_a_task_may_survive_a_cancel(gate):
    def stubborn():
        try:
            gate.wait()
        except KeyboardInterrupt:
            return "survived"

    ref = run.remote(stubborn)
    gate.expect(1)
    ray.cancel(ref)
    assert get(ref) == "survived"


def test_a_forced_cancel_ends_the_worker_without_a_retry(gate):
    ref = run.remote(gate.wait)
    gate.expect(1)
    ray.cancel(ref, force=True)
    assert type(error_of(ref)) is errors.TaskCancelledError
    eventually(free, 2)
    assert gate.arrivals() == 1


@pytest.mark.parametrize(("recursive", "cpus_left"), [(True, 2), (False, 1)])
def test_cancel_reaches_children_only_if_recursive(gate, recursive, cpus_left):
    ref = run.remote(lambda: (run.remote(gate.wait), gate.wait()))
    gate.expect(2)
    eventually(free, 0)
    ray.cancel(ref, recursive=recursive)
    assert isinstance(error_of(ref), errors.TaskCancelledError)
    eventually(free, cpus_left)


def test_cancel_withdraws_a_waiting_task_and_spares_a_finished_one():
    done, stuck = run.remote(lambda: 1), run.options(num_cpus=9).remote(print)
    behind = run.remote(print, stuck)
    finish(done)
    assert pending(behind)
    ray.cancel(done)
    ray.cancel(behind)
    assert type(error_of(behind)) is errors.TaskCancelledError
    assert pending(stuck)
    ray.cancel(stuck)
    assert type(error_of(stuck)) is errors.TaskCancelledError
    assert get(done) == 1


def test_env_vars_are_inherited_and_stay_in_their_task():
    def read():
        return os.environ.get("OUTER"), os.environ.get("INNER")

    def parent():
        return ray.get(run.options(runtime_env={"env_vars": {"INNER": "2"}}).remote(read))

    assert get(
        run.options(runtime_env={"env_vars": {"OUTER": "$HOME${UNSET_ONE}"}}).remote(parent)
    ) == (os.environ["HOME"], "2")
    assert get(run.remote(read)) == read() == (None, None)


def test_the_runtime_context_describes_the_task():
    def describe():
        context = ray.get_runtime_context()
        ids = (context.get_task_id(), context.get_job_id(), context.get_actor_id())
        return ids, context.get_task_name(), context.namespace, context.get_assigned_resources()

    ref = run.options(name="probe", num_cpus=0.5, resources={"disk": 2}).remote(describe)
    ids = (ref.task_id().hex(), ray.get_runtime_context().get_job_id(), None)
    assert get(ref) == (ids, "probe", "contract", {"CPU": 0.5, "disk": 2})


def test_a_bound_graph_executes():
    from ray.dag import InputNode

    with InputNode() as given:
        graph = run.bind(pow, run.bind(abs, given), 2)
    assert get(graph.execute(-3)) == 9


def test_retry_exceptions_knows_a_class_that_is_pickled_by_value(gate):
    class Busy(Exception):
        pass

    def third_time():
        if (count := gate.arrive()) < 3:
            raise Busy
        return count

    assert get(run.options(retry_exceptions=[Busy]).remote(third_time)) == 3


def test_a_failed_argument_is_named_as_the_cause():
    text = str(error_of(run.remote(abs, run.remote(lambda: {}["key"]))))
    assert "At least one of the input arguments for this task could not be computed" in text


def test_a_task_that_spins_holds_its_cpu_until_it_is_cancelled():
    def spin():
        while True:
            pass

    eventually(free, 2)
    ref = run.remote(spin)
    eventually(free, 1)
    assert pending(ref) and get(run.remote(abs, -4)) == 4
    ray.cancel(ref)
    assert isinstance(error_of(ref), errors.TaskCancelledError)
    eventually(free, 2)


def test_a_worker_past_max_calls_stays_until_its_objects_are_freed():
    pid, ref = get(ray.remote(max_calls=1)(lambda: (os.getpid(), ray.put("mine"))).remote())
    assert pending(run.remote(time.sleep, 1.5)) and get(ref) == "mine"
    del ref
    eventually(lambda: psutil.pid_exists(pid), False)


def test_retries_are_a_heartbeat_apart(gate):
    started_s = time.monotonic()
    error_of(run.options(retry_exceptions=True, max_retries=3).remote(lambda: gate.arrive() / 0))
    assert gate.arrivals() == 4 and time.monotonic() - started_s > 2

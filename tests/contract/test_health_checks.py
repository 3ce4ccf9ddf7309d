import time

import psutil
import pytest
import ray
from ray import exceptions as errors

from .support import error_of, eventually, finish, free, get, here, large, on, pending, run

SYSTEM_CONFIG = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 1000,
    "health_check_failure_threshold": 4,
}


@pytest.fixture
def freeze(add_node):
    """Stops a node's processes, and returns what lets them go on."""
    stopped = []

    def thaw():
        while stopped:
            if (process := stopped.pop()).is_running():
                process.resume()

    def freeze(node):
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        stopped.extend([raylet, *raylet.children(recursive=True)])
        for process in stopped:
            process.suspend()
        return thaw

    yield freeze
    thaw()


def row_of(node):
    return next(row for row in ray.nodes() if row["NodeID"] == node.node_id)


def test_a_silent_node_counts_as_room_and_carries_on_if_it_answers_in_time(add_node, freeze, gate):
    node = add_node(num_cpus=2)
    once = run.options(max_retries=0)
    made = once.remote(large, "kept")
    finish(made)
    running = once.remote(gate.wait)
    gate.expect(1)
    eventually(free, 1)

    thaw = freeze(node)
    gate.open()
    late = run.options(max_retries=0, num_cpus=0.5).remote(here)
    assert pending(running, late)
    with pytest.raises(errors.GetTimeoutError):
        ray.get(made, timeout=0.3)
    assert (row_of(node)["Alive"], free()) == (True, 1)
    thaw()
    assert get([running, late, made]) == [node.node_id, node.node_id, large("kept")]


def test_a_silent_node_is_dead_once_each_check_has_timed_out(cluster, add_node, freeze, gate):
    node = add_node(num_cpus=2)
    made = run.remote(lambda: large(here()))
    finish(made)
    running = run.options(max_retries=0).remote(gate.wait)
    gate.expect(1)
    began = time.monotonic()
    thaw = freeze(node)
    sent_there = run.options(max_retries=0, num_cpus=0.5, **on(node, soft=True)).remote(here)
    spare = add_node(num_cpus=1)

    assert get(made) == large(spare.node_id)
    eventually(lambda: row_of(node)["Alive"], False)
    assert 4 * 1 + 3 * 0.5 - 0.1 < time.monotonic() - began < 12
    reason = "health check failed due to missing too many heartbeats"
    assert row_of(node)["DeathReasonMessage"] == reason
    assert pending(running)  # the call to its frozen worker is still open
    cluster.remove_node(node, allow_graceful=False)
    thaw()
    assert type(error_of(running)) is errors.NodeDiedError
    assert get(sent_there) == spare.node_id  # it never began, and so needs no retry


def test_a_killed_raylet_is_listed_until_each_check_has_been_refused(cluster, add_node):
    node = add_node(num_cpus=1)
    began = time.monotonic()
    cluster.remove_node(node, allow_graceful=False)
    eventually(lambda: row_of(node)["Alive"], False)
    assert 3 * 0.5 - 0.1 < time.monotonic() - began < 4 * 1 + 3 * 0.5

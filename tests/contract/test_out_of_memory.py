"""Any use of memory passes the threshold of these nodes, so none of the tests needs much."""

import time

import pytest
import ray
from ray import exceptions as errors

from fakecluster.rayside import versions

from .support import PATIENCE_S, Runner, error_of, eventually, get, here, on, run

SYSTEM_CONFIG = {"task_oom_retries": 2, "task_oom_retry_delay_base_ms": 400}


@pytest.fixture
def add_short_node(add_node, monkeypatch):
    def add(**settings):
        settings = {"memory_usage_threshold": 0.001, "memory_monitor_refresh_ms": 100, **settings}
        with monkeypatch.context() as patches:
            for name, value in settings.items():
                patches.setenv(f"RAY_{name}", str(value))
            return add_node(num_cpus=1)

    return add


@pytest.fixture
def retries(cluster):
    """Counts the retries that drivers have been told of."""
    subscriber, seen = ray._raylet.GcsErrorSubscriber(address=cluster.address), []
    subscriber.subscribe()

    def count():
        while notice := subscriber.poll(timeout=0.2)[1]:
            seen.append(notice["type"])
        return seen.count("OUT_OF_MEMORY")

    yield count
    subscriber.close()


def test_a_kill_spends_its_own_budget_of_retries_with_a_delay_that_doubles(add_short_node, retries):
    add_short_node()
    error = error_of(run.options(max_retries=0).remote(time.sleep, PATIENCE_S))
    assert type(error) is errors.OutOfMemoryError
    lead = "worker(s) were killed" if versions.counts_killed_workers() else "Task was killed"
    assert f"{lead} due to the node running low on memory." in str(error)[:80]
    assert retries() == 0
    if versions.kills_by_group():
        return

    began = time.monotonic()
    error = error_of(run.options(max_retries=1).remote(time.sleep, PATIENCE_S))
    assert type(error) is errors.OutOfMemoryError
    assert time.monotonic() - began >= 0.4 + 0.8
    eventually(retries, 2)


def test_by_group_the_last_task_of_its_parent_is_not_tried_again(add_short_node, retries):
    add_short_node(worker_killing_policy_by_group=1, memory_monitor_refresh_ms=1000)
    error = error_of(run.options(max_retries=-1).remote(time.sleep, PATIENCE_S))
    assert (type(error), retries()) == (errors.OutOfMemoryError, 0)


def test_an_actor_spends_its_restarts_and_then_raises_the_error(add_short_node):
    node = add_short_node(memory_monitor_refresh_ms=1000)
    actor = Runner.options(max_restarts=1, max_task_retries=5, **on(node)).remote()
    assert type(error_of(actor.run.remote(time.sleep, PATIENCE_S))) is errors.OutOfMemoryError
    assert ray._private.state.actors(actor._actor_id.hex())["NumRestarts"] == 1


def test_of_the_two_thresholds_the_higher_counts(add_short_node):
    roomy = add_short_node(min_memory_free_bytes=1)
    patient = run.options(max_retries=0, **on(roomy))
    assert get(patient.remote(lambda: time.sleep(0.5) or here())) == roomy.node_id

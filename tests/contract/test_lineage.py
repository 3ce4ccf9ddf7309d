"""What is kept, and what is run again, so that a lost object can come back."""

import pytest
import ray

from .support import Runner, error_of, eventually, finish, get, large, remove, run

SYSTEM_CONFIG = {"health_check_period_ms": 500, "health_check_failure_threshold": 3}


@pytest.fixture
def replace(cluster, add_node):
    """Adds a node with one CPU. Calling it puts a new one in that node's place."""
    nodes = [add_node(num_cpus=1, resources={"doomed": 1})]

    def replace():
        remove(cluster, nodes.pop())
        nodes.append(add_node(num_cpus=1, resources={"doomed": 1}))

    return replace


def stored_bytes():
    name = "object_store_memory"
    return ray.cluster_resources()[name] - ray.available_resources()[name]


def test_an_input_that_could_not_be_made_again_is_kept_while_its_result_lives(replace):
    result = run.remote(lambda data: data + b"!", ray.put(large("put")))
    finish(result)
    replace()
    assert get(result) == large("put") + b"!"
    del result
    eventually(stored_bytes, 0)


def test_a_retry_leaves_the_cpu_to_the_task_that_remakes_its_argument(replace, gate):
    data = run.remote(large, "data")
    reader = run.remote(lambda data: gate.wait() and data[:8], data)
    gate.expect(1)
    replace()
    gate.open()
    assert get(reader) == b"datadata"


def test_a_restart_waits_for_the_constructors_lost_argument(replace):
    @ray.remote(num_cpus=1, max_restarts=1, max_task_retries=-1)
    class Index:
        def __init__(self, data):
            self.start = data[:6]

        def start(self):
            return self.start

    index = Index.remote(data := run.remote(large, "key"))
    assert get(index.start.remote()) == b"keykey"
    replace()
    assert get([index.start.remote(), data]) == [b"keykey", large("key")]


@pytest.mark.parametrize("num_returns", ["streaming", "dynamic"])
@pytest.mark.filterwarnings("ignore:.*dynamic")
def test_items_that_a_rerun_fails_to_yield_become_its_error(replace, gate, num_returns):
    @ray.remote(num_returns=num_returns)
    def pages():
        is_rerun = gate.arrive() > 1
        yield large("one")
        if is_rerun:
            raise KeyError("gone")
        yield large("two")

    items = pages.remote()
    first, *rest = items if num_returns == "streaming" else get(items)
    replace()
    assert get(first) == large("one")
    assert [type(error_of(item).cause) for item in rest] == [KeyError]


def test_a_generator_runs_again_for_an_item_that_was_lost_while_it_ran(replace, add_node):
    add_node(num_cpus=1, resources={"source": 1})

    @ray.remote(resources={"source": 1}, _generator_backpressure_num_objects=1)
    def words():
        yield from (large(letter) for letter in "abc")

    stream = words.remote()
    upper = run.options(resources={"doomed": 1}).remote(bytes.upper, next(stream))
    finish(upper)
    eventually(lambda: stored_bytes() < 2.5 * len(large("a")))  # the first item has been freed
    replace()
    assert get([*stream, upper]) == [large("b"), large("c"), large("A")]


def test_an_actor_is_given_up_once_no_result_of_it_is_left(replace):
    def reason():
        row = ray._private.state.state.actor_table(actor_id)
        cause = row["DeathCause"].actor_died_error_context
        return row["State"] == "DEAD" and cause.Reason.Name(cause.reason)

    actor = Runner.options(num_cpus=1, max_restarts=-1, max_task_retries=-1).remote()
    actor_id, result = actor._actor_id.hex(), actor.run.remote(large, "kept")
    finish(result)
    del actor
    eventually(reason, "OUT_OF_SCOPE")
    del result
    eventually(reason, "REF_DELETED")

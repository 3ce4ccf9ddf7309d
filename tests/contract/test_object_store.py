"""A node's object store fills: pinned arguments, eviction, spilling and the fallback."""

import gc
import re
import time

import pytest
import ray
from ray._private.internal_api import memory_summary
from ray.core.generated import autoscaler_pb2
from ray.util.placement_group import placement_group, remove_placement_group

from .support import (
    Runner,
    error_of,
    eventually,
    finish,
    gcs,
    get,
    inside,
    pending,
    remove,
    reported,
    run,
)

np = pytest.importorskip("numpy")
pytest.importorskip("grpc")  # for memory_summary

SYSTEM_CONFIG = {"health_check_period_ms": 500, "health_check_failure_threshold": 3}
pytestmark = pytest.mark.filterwarnings("ignore:.*health_check")
MIB = 2**20
STORE = 100 * MIB
spare = run.options(num_cpus=0, resources={"spare": 1}, max_retries=0)


@pytest.fixture(scope="module")
def worker(cluster):
    return cluster.add_node(num_cpus=4, object_store_memory=STORE)


@pytest.fixture(autouse=True)
def _empty_stores(worker):
    yield
    gc.collect()
    eventually(lambda: stat("Plasma memory usage"), 0)


def stat(name):
    """A figure of `ray memory`, in MiB."""
    found = re.search(rf"{name}:? (\d+) MiB", memory_summary(stats_only=True))
    return int(found[1]) if found else 0


def state_of(node):
    return next(s for s in reported().node_states if s.node_id.hex() == node.node_id)


def in_use(node):
    """The bytes of its store that a node reports as taken."""
    state, name = state_of(node), "object_store_memory"
    return state.total_resources[name] - state.available_resources.get(name, 0)


def make(mib, where=run):
    """An array on the worker, which the driver has not fetched."""
    finish(ref := where.remote(np.ones, mib * MIB, "uint8"))
    return ref


def is_spilled(ref):
    return ray.experimental.get_object_locations([ref])[ref]["did_spill"]


def nodes_with(ref):
    return ray.experimental.get_object_locations([ref])[ref]["node_ids"]


@pytest.mark.parametrize("how", ["by value", "in a group"])
def test_tasks_whose_arguments_would_pin_over_70_percent_of_the_store_take_turns(gate, how):
    group = placement_group([{"CPU": 3}]) if how == "in a group" else None
    task = run.options(**inside(group)) if group else run
    block = bytes if how == "by value" else lambda size: ray.put(bytes(size))
    first = task.remote(lambda _: gate.wait(), block(40 * MIB))
    gate.expect(1)
    second = task.remote(lambda _: gate.arrive(), block(35 * MIB))
    assert pending(second)
    assert get(task.remote(len, block(20 * MIB))) == 20 * MIB  # it fits, and overtakes
    assert gate.arrivals() == 1
    gate.open()
    get([first, second])
    if group:
        remove_placement_group(group)


def test_an_argument_is_pinned_once_and_one_over_the_limit_is_let_through(gate):
    shared = ray.put(bytes(25 * MIB))
    readers = [run.remote(lambda _: gate.wait(), shared) for _ in range(3)]
    gate.expect(3)
    assert get(run.remote(len, ray.put(bytes(72 * MIB)))) == 72 * MIB
    gate.open()
    get(readers)


def test_an_actor_pins_its_arguments_only_while_it_is_constructed():
    actor = Runner.remote(ray.put(bytes(50 * MIB).__len__))
    get(actor.run.remote(int))
    assert get(run.remote(len, ray.put(bytes(40 * MIB)))) == 40 * MIB


def test_past_80_percent_all_is_spilled_and_still_keeps_the_node(worker):
    spilled, restored = stat("Spilled"), stat("Restored")
    refs = [make(30), make(30)]
    eventually(lambda: in_use(worker) // MIB, 60)
    assert not any(map(is_spilled, refs))
    refs.append(make(25))
    eventually(lambda: (stat("Spilled") - spilled, in_use(worker)), (85, 1))
    eventually(lambda: all(map(is_spilled, refs)))
    assert nodes_with(refs[0]) == [worker.node_id]
    assert state_of(worker).status == autoscaler_pb2.NodeStatus.RUNNING
    idle = autoscaler_pb2.DrainNodeReason.DRAIN_NODE_REASON_IDLE_TERMINATION
    assert not gcs().drain_node(worker.node_id, idle, "idle", 0)[0]

    make(75)  # which evicts them from memory
    assert get(run.remote(np.sum, refs[2])) == 25 * MIB
    eventually(lambda: stat("Restored") - restored, 25)
    refs.clear()
    eventually(lambda: state_of(worker).status, autoscaler_pb2.NodeStatus.IDLE)


def test_copies_are_evicted_least_recently_used_first_and_nothing_is_spilled(worker):
    spilled = stat("Spilled")
    old, new = ray.put(bytes(45 * MIB)), ray.put(bytes(30 * MIB))
    for ref in (old, new):
        get(run.remote(len, ref))
        eventually(lambda ref=ref: worker.node_id in nodes_with(ref))
    assert in_use(worker) == 0
    own = make(40)  # it fits the gap that `old` leaves: a real store can be fragmented
    eventually(lambda: [worker.node_id in nodes_with(r) for r in (old, new)], [False, True])
    assert not is_spilled(own)
    assert stat("Spilled") == spilled


def test_an_open_array_is_not_spilled_so_a_put_waits_and_goes_to_the_fallback():
    def fill():
        array = ray.get(ref := ray.put(np.ones(60 * MIB, "uint8")))
        began = time.monotonic()
        other = ray.get(ray.put(array))
        waited_s = time.monotonic() - began
        kinds = re.findall("PINNED_IN_MEMORY", memory_summary(line_wrap=False))
        return (
            waited_s,
            stat("Plasma filesystem mmap usage"),
            is_spilled(ref),
            len(kinds),
            len(other),
        )

    waited_s, *rest = get(run.remote(fill))
    assert waited_s >= 2
    assert rest == [60, False, 2, 60 * MIB]


def test_results_that_do_not_fit_together_spill_one_another():
    spilled = stat("Spilled")
    refs = run.options(num_returns=3).remote(lambda: [bytes(60 * MIB)] * 3)
    finish(*refs)
    eventually(lambda: list(map(is_spilled, refs)), [True, True, False])
    assert (stat("Spilled") - spilled, stat("Plasma filesystem mmap usage")) == (120, 0)


def test_an_object_larger_than_the_store_is_spilled_and_dies_with_its_node(cluster, add_node):
    node = add_node(num_cpus=0, resources={"spare": 1}, object_store_memory=75 * MIB)
    ref = make(80, spare)
    eventually(lambda: is_spilled(ref))
    remove(cluster, node, graceful=False)
    assert isinstance(error_of(ref), ray.exceptions.ObjectLostError)


def test_ray_memory_tells_how_each_object_is_kept(gate):
    local, used, inner = (ray.put(bytes(size)) for size in (200_001, 200_002, 200_003))
    outer = ray.put([inner])
    blocked = run.remote(lambda *_: None, used, run.remote(gate.wait))
    del inner
    rows = [row.split("|") for row in memory_summary(line_wrap=False).splitlines()]
    kinds = [row[7].strip() for row in rows if len(row) > 7 and row[6].strip().startswith("2000")]
    assert kinds == ["LOCAL_REFERENCE", "USED_BY_PENDING_TASK", "CAPTURED_IN_OBJECT"]
    gate.open()
    finish(local, outer, blocked)

import asyncio
import subprocess

import pytest
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .support import LARGE, Runner, eventually, finish, get, here, run

pytestmark = pytest.mark.usefixtures("one_node")


def test_a_queue_blocks_and_times_out():
    from ray.util.queue import Empty, Full, Queue

    queue = Queue(maxsize=1)
    with pytest.raises(Empty):
        queue.get(timeout=0.1)
    queue.put("first")
    with pytest.raises(Full):
        queue.put("second", timeout=0.1)
    blocked = run.remote(queue.put, "second")
    assert [queue.get(), queue.get()] == ["first", "second"]
    get(blocked)
    queue.shutdown()


def test_an_actor_pool_maps_in_order():
    pool = ray.util.ActorPool([Runner.remote(), Runner.remote()])
    assert list(pool.map(lambda actor, n: actor.run.remote(abs, -n), range(5))) == [0, 1, 2, 3, 4]


def test_a_multiprocessing_pool_maps_and_raises():
    from ray.util.multiprocessing import Pool

    with Pool(2) as pool:
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]
        assert sorted(pool.imap_unordered(abs, [-1, -2])) == [1, 2]
        with pytest.raises(ZeroDivisionError):
            pool.apply_async(divmod, (1, 0)).get(timeout=40)


def test_metrics_can_be_recorded():
    def record():
        from ray.util.metrics import Counter, Gauge, Histogram

        Counter("calls", tag_keys=("kind",)).inc(2, {"kind": "a"})
        Gauge("depth").set(3)
        histogram = Histogram("delay", boundaries=[1, 2])
        histogram.observe(1.5)
        return histogram.info["name"]

    assert get(run.remote(record)) == record() == "delay"


def test_only_large_objects_have_a_location():
    small, large = run.remote(bytes, 10), run.remote(bytes, LARGE)
    finish(small, large)
    for look_up in (
        ray.experimental.get_object_locations,
        ray.experimental.get_local_object_locations,
    ):
        # The owner hears where an object is a moment after it hears that it is ready.
        eventually(lambda look_up=look_up: look_up([large])[large]["node_ids"], [here()])
        found = look_up([small, large])
        assert (found[small]["node_ids"], found[large]["node_ids"]) == ([], [here()])
        assert found[large]["object_size"] == pytest.approx(LARGE, abs=100)


def test_the_timeline_has_a_span_for_a_task():
    get(run.options(name="spanned").remote(int))
    eventually(lambda: any(event["cat"] == "task::spanned" for event in ray.timeline()))


def test_work_that_is_tied_to_a_node_is_demand_only_if_no_node_could_hold_it(gate):
    from ray.autoscaler.v2.sdk import get_cluster_status

    def demands():
        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        entries = status.resource_demands.ray_task_actor_demand
        return {b.bundle["CPU"]: b.count for entry in entries for b in entry.bundles_by_count}

    run.options(num_cpus=2).remote(gate.wait)
    gate.expect(1)
    soft = NodeAffinitySchedulingStrategy(here(), soft=True)
    asked = [
        {"num_cpus": 0.1, "label_selector": {"ray.io/node-id": here()}},
        {"num_cpus": 0.2, "scheduling_strategy": soft},
        {"num_cpus": 9, "scheduling_strategy": soft},
        *[{"num_cpus": 0.5}] * 3,
    ]
    waiting = [run.options(**options).remote(int) for options in asked]
    eventually(demands, {9: 1, 0.5: 3})
    eventually(lambda: "{'CPU': 0.5}: 3+" in subprocess.getoutput("ray status"))
    for ref in waiting:
        ray.cancel(ref)
    eventually(demands, {})


def test_the_gcs_client_lists_nodes():
    gcs = ray._raylet.GcsClient(address=ray.get_runtime_context().gcs_address)
    [(node_id, row)] = gcs.get_all_node_info().items()
    assert (node_id.hex(), row.is_head_node, row.resources_total["disk"]) == (here(), True, 4)
    assert gcs.check_alive([node_id, ray.NodeID.from_random()]) == [True, False]


def test_the_gcs_client_counts_the_nodes_that_a_filter_leaves_out():
    gcs = ray._raylet.GcsClient(address=ray.get_runtime_context().gcs_address)

    async def count(state):
        rows, left_out = await gcs.async_get_all_node_info(state_filter=state, limit=5)
        return len(rows), left_out

    alive, dead = 0, 1
    assert [asyncio.run(count(state)) for state in (alive, dead)] == [(1, 0), (0, 1)]

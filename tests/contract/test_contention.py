"""Who gets a node, and when, if there is not room for all."""

import time

import pytest
import ray
from ray.util import placement_group, remove_placement_group

from .support import (
    Runner,
    demands,
    eventually,
    finish,
    free,
    get,
    here,
    inside,
    large,
    on,
    pending,
    run,
)

SYSTEM_CONFIG = {"worker_cap_initial_backoff_delay_ms": 2000}


@pytest.fixture(scope="module")
def started(cluster):
    return (
        cluster.add_node(num_cpus=2, resources={"plain": 9}),
        cluster.add_node(num_cpus=2, num_gpus=2, resources={"gpus": 9}),
    )


@pytest.fixture
def nodes(started):
    eventually(lambda: (free(), free("GPU")), (4, 2))
    return started


def made_on(node):
    ref = run.options(num_cpus=0, **on(node)).remote(large, "input")
    finish(ref)
    eventually(
        lambda: ray.experimental.get_object_locations([ref])[ref]["node_ids"], [node.node_id]
    )
    return ref


def test_a_task_follows_its_input_to_a_gpu_node(nodes):
    assert get(run.remote(lambda _: here(), made_on(nodes[1]))) == nodes[1].node_id


def test_a_task_follows_its_input_to_a_node_past_the_spread_threshold(nodes, add_node, gate):
    add_node(num_cpus=2)
    run.options(**on(nodes[0])).remote(gate.wait)
    eventually(free, 5)
    assert get(run.remote(lambda _: here(), made_on(nodes[0]))) == nodes[0].node_id


def test_a_task_leaves_its_input_if_that_node_is_full(nodes, gate):
    run.options(num_cpus=2, **on(nodes[0])).remote(gate.wait)
    eventually(free, 2)
    assert get(run.remote(lambda _: here(), made_on(nodes[0]))) == nodes[1].node_id


@pytest.fixture
def group(nodes):
    group = placement_group([{"CPU": 1, "GPU": 1}, {"CPU": 1, "plain": 1}])
    get(group.ready())
    eventually(lambda: free(f"CPU_group_{group.id.hex()}"), 2)
    yield group
    remove_placement_group(group)


def test_work_in_a_group_takes_the_gpu_node_last(nodes, group):
    assert get(run.options(**inside(group)).remote(here)) == nodes[0].node_id


def test_a_function_that_comes_late_does_not_wait_for_anothers_backlog(nodes):
    def nap():
        started_s = time.time()
        time.sleep(0.7)  # longer than a caller keeps a worker for its next task
        return started_s

    early = ray.remote(resources={"plain": 1})(lambda: nap())
    late = ray.remote(resources={"plain": 1})(lambda: nap() + 0)
    backlog = [early.remote() for _ in range(12)]
    ray.wait(backlog)
    overtaker = late.remote()
    assert get(overtaker) < sorted(get(backlog))[8]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_function_over_its_share_leaves_room_empty_while_a_larger_task_waits(
    nodes, gate, is_pinned
):
    plain = {"resources": {"plain": 1}}
    run.options(num_cpus=0.5, **plain).remote(gate.wait)
    gate.expect(1)
    larger = ray.remote(num_cpus=2, **(on(nodes[0]) if is_pinned else plain))(
        lambda: here()
    ).remote()
    assert pending(larger)
    small = ray.remote(num_cpus=0.5, **plain)(lambda: gate.wait())
    burst = [small.remote() for _ in range(3)]
    gate.expect(3)  # its second task takes it past the average of the two functions that wait
    assert pending(larger) and pending(larger) and (gate.arrivals(), free()) == (3, 2.5)
    gate.open()
    assert set(get([*burst, larger])) == {nodes[0].node_id}


def test_a_task_that_waits_pulls_its_input_to_the_busy_node(nodes, gate):
    data = made_on(nodes[1])
    run.options(num_cpus=2, **on(nodes[0])).remote(gate.wait)
    gate.expect(1)
    waiting = run.options(resources={"plain": 1}).remote(len, data)
    eventually(
        lambda: set(ray.experimental.get_object_locations([data])[data]["node_ids"]),
        {node.node_id for node in nodes},
    )
    assert pending(waiting)


def test_a_node_waits_ever_longer_before_another_worker_that_will_block(nodes, gate):
    @ray.remote(num_cpus=2, resources={"plain": 1})
    def parent(wrapped):
        started_s = time.time()
        gate.arrive()
        ray.get(wrapped)
        return started_s

    child = run.options(num_cpus=0).remote(lambda: eventually(lambda: gate.arrivals() >= 3))
    parents = [parent.remote([child]) for _ in range(3)]
    eventually(demands, [([("CPU", 2), ("plain", 1)], 1)])  # though its CPUs are free
    first, second, third = sorted(get(parents))
    assert third - first > 2 + 4 - 1 and third - second > 3


def test_work_waits_on_a_node_whose_free_gpu_is_split_though_another_is_empty(nodes, add_node):
    model = Runner.options(num_cpus=0, num_gpus=0.6, resources={"gpus": 1})
    models = [model.remote(), model.remote()]
    finish(*(each.run.remote(int) for each in models))
    late = run.options(num_cpus=0, num_gpus=0.5).remote(here)
    eventually(demands, [([("GPU", 0.5)], 1)])
    add_node(num_cpus=0, num_gpus=1)
    eventually(lambda: round(free("GPU"), 1), 1.8)
    assert pending(late) and pending(late)
    ray.kill(models[0])
    assert get(late) == nodes[1].node_id


def test_an_actor_that_needs_nothing_goes_anywhere_unless_its_affinity_is_hard(nodes):
    def homes(count, **options):
        actors = [Runner.options(num_cpus=0, **options).remote() for _ in range(count)]
        return set(get([actor.run.remote(here) for actor in actors]))

    assert homes(2, **on(nodes[0])) == {nodes[0].node_id}
    assert any(homes(3, **on(nodes[0], soft=True)) != {nodes[0].node_id} for _ in range(5))


def test_every_node_has_one_of_any_implicit_resource(nodes):
    name = f"{ray._raylet.IMPLICIT_RESOURCE_PREFIX}replica"
    actors = [Runner.options(num_cpus=0.5, resources={name: 1}).remote() for _ in range(3)]
    calls = [actor.run.remote(here) for actor in actors]
    placed, waiting = ray.wait(calls, num_returns=2, timeout=40)
    assert sorted(get(placed)) == sorted(node.node_id for node in nodes)
    assert pending(*waiting) and name not in ray.cluster_resources()
    eventually(demands, [([("CPU", 0.5), (name, 1)], 1)])
    for actor in actors:
        ray.kill(actor)


def test_work_is_placed_before_a_node_that_is_added_after_it(nodes, add_node):
    actors = [Runner.options(num_cpus=0).remote() for _ in range(4)]
    newcomer = add_node(num_cpus=1)
    assert newcomer.node_id not in get([actor.run.remote(here) for actor in actors])

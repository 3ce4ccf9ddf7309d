import os

import pytest
import ray
from ray import exceptions as errors
from ray.util.scheduling_strategies import (
    DoesNotExist,
    Exists,
    In,
    NodeLabelSchedulingStrategy,
    NotIn,
)

from .support import (
    LARGE,
    Runner,
    error_of,
    eventually,
    free,
    get,
    here,
    on,
    pending,
    remove,
    reported,
    run,
)


@pytest.fixture(scope="module")
def started(cluster):
    return (
        cluster.add_node(num_cpus=2, labels={"zone": "east", "spot": "yes"}),
        cluster.add_node(num_cpus=2, labels={"zone": "west"}),
        cluster.add_node(num_cpus=1, num_gpus=1, node_name="big", env_vars={"RACK": "7"}),
    )


@pytest.fixture
def nodes(started):
    eventually(free, 5)
    return started


@pytest.fixture
def east_is_full(nodes, gate):
    run.options(num_cpus=2, **on(nodes[0])).remote(gate.wait)
    gate.expect(1)
    eventually(free, 3)


def where(**options):
    return run.options(**options).remote(here)


def test_cpu_work_takes_a_gpu_node_last(nodes, gate):
    east, west, gpu = (node.node_id for node in nodes)
    first = [run.remote(gate.wait) for _ in range(4)]
    gate.expect(4)
    assert get(where()) == gpu
    gate.open()
    assert sorted(get(first)) == sorted([east, west] * 2)


def test_a_child_stays_on_its_parents_node(nodes):
    for node in nodes[:2]:
        parent = run.options(num_cpus=0, **on(node))
        assert get(parent.remote(lambda: ray.get(run.remote(here)))) == node.node_id


def test_a_task_goes_to_its_large_argument(nodes):
    for node in nodes[:2]:
        large = run.options(**on(node)).remote(bytes, 10**6)
        assert get(run.remote(lambda _: here(), large)) == node.node_id


def test_a_node_has_the_name_and_variables_that_it_was_started_with(nodes):
    assert [row["NodeID"] for row in ray.nodes() if row["NodeName"] == "big"] == [nodes[2].node_id]
    racks = [run.options(**on(node)).remote(lambda: os.environ.get("RACK")) for node in nodes]
    assert get(racks) == [None, None, "7"]


def test_spread_takes_the_nodes_in_turn(nodes):
    assert len({get(where(scheduling_strategy="SPREAD")) for _ in range(6)}) == 3


def test_affinity_to_a_full_node_waits_spills_or_fails_as_told(nodes, east_is_full, gate):
    east = nodes[0]
    waiting = [where(**on(east)), where(**on(east, soft=True))]
    assert get(where(**on(east, soft=True, _spill_on_unavailable=True))) != east.node_id
    refused = where(**on(east, _fail_on_unavailable=True))
    assert type(error_of(refused)) is errors.TaskUnschedulableError
    assert pending(*waiting)
    gate.open()
    assert get(waiting) == [east.node_id] * 2


def test_affinity_to_a_node_that_is_too_small_moves_only_if_soft(nodes):
    east, _, gpu = nodes
    assert get(where(num_gpus=1, **on(east, soft=True))) == gpu.node_id
    assert type(error_of(where(num_gpus=1, **on(east)))) is errors.TaskUnschedulableError
    actor = Runner.options(num_gpus=1, **on(east)).remote()
    assert type(error_of(actor.run.remote(int))) is errors.ActorUnschedulableError


def test_selectors_take_lists_and_negations(nodes):
    east, west, gpu = (node.node_id for node in nodes)
    assert get(where(label_selector={"zone": "in(east,north)"})) == east
    assert get(where(label_selector={"zone": "in(east,west)", "spot": "!yes"})) == west
    assert get(where(label_selector={"zone": "!in(east,west)"})) == gpu
    assert get(where(label_selector={"ray.io/node-id": west})) == west
    nowhere = where(label_selector={"zone": "north"})
    assert pending(nowhere)
    ray.cancel(nowhere)


@pytest.mark.parametrize("first_choice", ["north", "east"], ids=["absent", "full"])
def test_a_fallback_serves_when_the_first_choice_cannot(nodes, east_is_full, first_choice):
    fallbacks = [{"label_selector": {"zone": zone}} for zone in ("south", "west")]
    ref = where(label_selector={"zone": first_choice}, fallback_strategy=fallbacks)
    assert get(ref) == nodes[1].node_id


def test_label_strategies_filter_hard_and_prefer_soft(nodes):
    def chosen(hard, soft=None):
        return get(where(scheduling_strategy=NodeLabelSchedulingStrategy(hard, soft=soft)))

    east, west, gpu = (node.node_id for node in nodes)
    assert chosen({"zone": DoesNotExist()}) == gpu
    assert chosen({"zone": Exists(), "spot": NotIn("yes")}) == west
    assert chosen({"zone": Exists()}, {"zone": In("west")}) == west
    assert chosen({"spot": In("yes")}, {"zone": In("west")}) == east


def test_work_tied_to_a_dead_node_is_unschedulable(cluster, nodes):
    gone = cluster.add_node(num_cpus=1)
    remove(cluster, gone)
    assert get(where(**on(gone, soft=True))) != gone.node_id
    for tie in (on(gone), {"label_selector": {"ray.io/node-id": gone.node_id}}):
        assert type(error_of(where(**tie))) is errors.TaskUnschedulableError
        actor = Runner.options(**tie).remote()
        assert type(error_of(actor.run.remote(int))) is errors.ActorUnschedulableError


def test_a_default_actor_needs_a_node_with_a_cpu_but_holds_none(nodes, east_is_full):
    actor = Runner.options(label_selector={"zone": "east"}).remote()
    assert get(actor.run.remote(here)) == nodes[0].node_id
    assert free() == 3


@pytest.mark.parametrize(
    ("strategy", "cpus", "nodes_used"),
    [
        ("PACK", [1, 1], 1),
        ("PACK", [2, 1], 2),
        ("SPREAD", [1, 1, 1, 1], 3),
        ("STRICT_PACK", [2, 1], 0),
        ("STRICT_SPREAD", [1, 1, 1], 3),
        ("STRICT_SPREAD", [1, 1, 1, 1], 0),
    ],
)
def test_each_strategy_uses_as_many_nodes_as_it_should(nodes, strategy, cpus, nodes_used):
    group = ray.util.placement_group([{"CPU": count} for count in cpus], strategy)
    assert group.wait(40 if nodes_used else 1) == bool(nodes_used)
    homes = ray.util.placement_group_table(group)["bundles_to_node_id"].values()
    assert len(set(homes) - {""}) == nodes_used
    ray.util.remove_placement_group(group)


def test_a_primary_copy_keeps_a_node_busy_but_a_replica_or_a_small_result_does_not(nodes):
    from ray.core.generated.autoscaler_pb2 import RUNNING

    def busy():
        return [row.node_id.hex() for row in reported().node_states if row.status == RUNNING]

    east, west, _ = nodes
    large = run.options(**on(east)).remote(bytes, LARGE)
    small = run.options(**on(west)).remote(len, large)
    assert get(small) == LARGE
    eventually(busy, [east.node_id])
    del large
    eventually(busy, [])

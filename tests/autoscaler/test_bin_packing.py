"""How many nodes a demand gets."""

import pytest

from fakecluster import Pool

from .support import on_both, submit, waves

pytestmark = on_both(Pool("cpu", cpus=4, boot_s=60), upscaling_speed=100)


@pytest.mark.parametrize(
    ("cpus", "nodes"),
    [
        ([1] * 4, 1),
        ([1] * 5, 2),
        ([3] * 3, 3),
        ([0.5] * 9, 2),
        ([1, 1, 3, 3], 2),  # in the order of arrival they would take three
        ([1, 2, 1, 2, 3, 3], 3),
    ],
    ids=str,
)
def test_tasks_are_packed_largest_first_onto_as_few_nodes_as_that_takes(fake_cluster, cpus, nodes):
    for amount in cpus:
        submit(CPU=amount)
    fake_cluster.advance(30)
    assert waves(fake_cluster) == {5: nodes}


@on_both(Pool("mixed", cpus=4, gpus=2, boot_s=60))
@pytest.mark.parametrize(
    ("shape", "nodes"),
    [({"CPU": 1, "GPU": 1}, 2), ({"CPU": 3, "GPU": 0.5}, 4)],
    ids=["gpus", "cpus"],
)
def test_the_scarcest_resource_sets_the_count(fake_cluster, shape, nodes):
    submit(4, **shape)
    fake_cluster.advance(30)
    assert waves(fake_cluster) == {5: nodes}


def test_room_on_a_node_that_is_still_booting_is_used(fake_cluster):
    submit(CPU=1)
    fake_cluster.advance(20)
    submit(CPU=3)
    fake_cluster.advance(20)
    submit(CPU=2)
    fake_cluster.advance(10)
    assert waves(fake_cluster) == {5: 1, 45: 1}


@on_both(Pool("cpu", cpus=4))
def test_what_running_work_holds_is_not_counted_as_room(fake_cluster):
    submit(CPU=3)
    fake_cluster.advance(20)
    submit(CPU=2)
    fake_cluster.advance(20)
    assert waves(fake_cluster) == {5: 1, 25: 1}


@on_both(head_resources={"CPU": 2})
def test_work_that_fits_on_the_head_launches_nothing(fake_cluster):
    submit(2)
    fake_cluster.advance(20)
    submit()
    fake_cluster.advance(10)
    assert waves(fake_cluster) == {25: 1}


def test_work_that_fits_nowhere_does_not_hold_up_the_rest(fake_cluster):
    submit(CPU=5)
    submit(tape=1)
    submit(CPU=4)
    fake_cluster.advance(30)
    assert waves(fake_cluster) == {5: 1}


def test_an_implicit_resource_limits_the_tasks_on_each_node(fake_cluster):
    """Serve asks for one in order to keep to `max_replicas_per_node`."""
    submit(5, **{"CPU": 0.1, "node:__internal_implicit_resource_app": 0.5})
    fake_cluster.advance(30)
    assert waves(fake_cluster) == {5: 3}

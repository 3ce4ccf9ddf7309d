"""Ray Data's own rules, on real blocks."""

import os
import time

import pytest

from .support import here, remove

data = pytest.importorskip("ray.data", exc_type=ImportError)


def test_a_pipeline_shuffles_groups_and_sorts(add_node):
    add_node(num_cpus=4)
    rows = data.range(60, override_num_blocks=3).map(lambda row: {**row, "rest": row["id"] % 3})
    sums = rows.random_shuffle(seed=1).groupby("rest", num_partitions=2).sum("id").sort("rest")
    assert [row["sum(id)"] for row in sums.take_all()] == [570, 590, 610]


def test_an_actor_pool_grows_to_its_limit_on_gpus(add_node):
    add_node(num_cpus=2, num_gpus=3)

    class Model:
        def __call__(self, batch):
            time.sleep(1)
            return {"gpu": [os.environ["CUDA_VISIBLE_DEVICES"]] * len(batch["id"])}

    pool = data.ActorPoolStrategy(min_size=1, max_size=2, max_tasks_in_flight_per_actor=2)
    rows = data.range(24, override_num_blocks=24)
    # By default, older releases give each actor a CPU too, and then none is left to read with.
    rows = rows.map_batches(Model, compute=pool, num_cpus=0, num_gpus=1, batch_size=1).take_all()
    assert (len(rows), len({row["gpu"] for row in rows})) == (24, 2)


def test_a_slow_reader_holds_the_producer_back(add_node, gate, monkeypatch):
    add_node(num_cpus=2)

    def produce(batch):
        gate.arrive()
        return {"blob": [bytes(2**20)]}

    limits = data.ExecutionResources.for_limits(object_store_memory=4 * 2**20)
    monkeypatch.setattr(data.DataContext.get_current().execution_options, "resource_limits", limits)
    blobs = data.range(40, override_num_blocks=40).map_batches(produce, batch_size=None)
    batches = iter(blobs.iter_batches(batch_size=None, prefetch_batches=0))
    next(batches)
    time.sleep(3)
    assert gate.arrivals() < 20
    assert sum(1 for _ in batches) == 39


def test_the_blocks_of_a_lost_node_are_made_again(cluster, add_node):
    first = add_node(num_cpus=1)
    made = data.range(4, override_num_blocks=2).map(
        lambda row: {**row, "node": here(), "blob": bytes(200_000)}
    )
    made = made.materialize()
    second = add_node(num_cpus=1)
    remove(cluster, first)
    rows = sorted((row["id"], row["node"]) for row in made.take_all())
    assert rows == [(number, second.node_id) for number in range(4)]

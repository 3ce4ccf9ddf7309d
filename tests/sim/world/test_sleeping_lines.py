"""Lines that sleep, and groups that are passed over, must not change who runs when."""

import random
import time

import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group

from fakecluster import FakeCluster, Pool, faults
from fakecluster.sim.world import scheduler

GIB = 2**30
POOLS = [Pool("cpu", cpus=4, memory="16GiB", max_workers=3, boot_s=7)]


def history(seed):
    """When and where each of many tasks of many shapes ran, while nodes came and one died."""
    draws = random.Random(seed)

    @ray.remote
    def work(seconds):
        time.sleep(seconds)
        return time.monotonic(), ray.get_runtime_context().get_node_id()

    with FakeCluster(POOLS) as cluster:
        began = time.monotonic()
        refs = [
            work.options(
                num_cpus=draws.choice([1, 1, 2]), memory=draws.randint(1, 48) * GIB // 4
            ).remote(draws.uniform(1, 5))
            for _ in range(90)
        ]
        cluster.advance(30)
        cluster.inject(faults.Crash("cpu-1"))
        return [(round(at - began, 2), node) for at, node in ray.get(refs)]


@pytest.mark.parametrize("seed", range(2))
def test_tasks_run_as_they_would_if_every_line_were_always_tried(seed, monkeypatch):
    with_sleep = history(seed)
    monkeypatch.setattr(scheduler, "_FEW_LINES", 10**9)
    assert with_sleep == history(seed)


def test_groups_of_several_shapes_are_placed_in_the_order_of_their_creation():
    with FakeCluster([Pool("cpu", cpus=4, min_workers=1, max_workers=1)]) as cluster:
        (blocker := placement_group([{"CPU": 4}])).wait(60)
        groups = [placement_group([{"CPU": cpus}]) for cpus in (2, 3, 1, 2, 1, 1)]
        remove_placement_group(blocker)
        cluster.advance(1)
        assert [group.wait(0.1) for group in groups] == [True, False, True, False, True, False]

"""A node whose objects have all been spilled to its disk is not idle."""

import json
import time

import pytest
import ray

from fakecluster import Pool

from .support import alive, launched, on_both, removed, run_until, section

MIB = 2**20
# A tiny store, so that a small result fills it.
CPU = Pool("cpu", cpus=2, resources={"object_store_memory": MIB})
IN_S3 = json.dumps({"type": "smart_open", "params": {"uri": "s3://bucket"}})
pytestmark = on_both(CPU, idle_timeout_s=30)


@ray.remote
def make(size=MIB - 1000):
    return bytes(size)


def spill(cluster):
    ref = make.remote()
    run_until(cluster, 20)
    assert ray.experimental.get_object_locations([ref])[ref]["did_spill"]
    return ref


def test_a_spilled_object_keeps_its_node_until_its_last_ref_has_gone(fake_cluster):
    ref = spill(fake_cluster)
    run_until(fake_cluster, 601)
    assert alive(fake_cluster) == ["cpu-1"]
    assert fake_cluster.explain().codes == {"spilled_object"}
    del ref
    run_until(fake_cluster, 700)
    assert removed(fake_cluster) == {"cpu-1": 635}


def test_the_status_shows_spilled_objects_as_one_byte(fake_cluster):
    _ref = spill(fake_cluster)
    usage = section(fake_cluster, "Total Usage") or section(fake_cluster, "Usage")
    assert [line.split("/")[0] for line in usage if "object_store" in line] == ["1B"]


def test_a_copy_on_the_head_does_not_free_the_node(fake_cluster):
    ref = spill(fake_cluster)
    assert len(ray.get(ref)) == MIB - 1000
    run_until(fake_cluster, 600)
    assert alive(fake_cluster) == ["cpu-1"]


@on_both(CPU, idle_timeout_s=30, system_config={"object_spilling_config": IN_S3})
def test_an_object_that_is_spilled_outside_the_cluster_outlives_its_idle_node(fake_cluster):
    ref = spill(fake_cluster)
    run_until(fake_cluster, 600)
    assert list(removed(fake_cluster)) == ["cpu-1"]
    assert len(ray.get(ref)) == MIB - 1000
    assert launched(fake_cluster) == {"cpu": 1}


@pytest.mark.parametrize(("size", "cause"), [(400_000, "store_pinned"), (600_000, "store_full")])
def test_no_node_is_added_for_a_task_that_waits_for_the_store(fake_cluster, size, cause):
    hold = ray.remote(lambda _: time.sleep(100))
    _first = hold.remote(ray.put(bytes(size)))
    run_until(fake_cluster, 20)
    _second = hold.remote(ray.put(bytes(size)))
    fake_cluster.advance(1)
    assert [demand.cause.code for demand in fake_cluster.explain().pending] == [cause]
    run_until(fake_cluster, 90)
    assert launched(fake_cluster) == {"cpu": 1}

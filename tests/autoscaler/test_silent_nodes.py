"""A node that does not answer, and one whose workers are killed for memory."""

import pytest
import ray

from fakecluster import Pool, faults
from fakecluster.rayside.versions import kills_by_group, release

from .support import alive, by_version, launched, on_both, removed, run_until, submit, waves

pytestmark = on_both(Pool("cpu", cpus=2), idle_timeout_s=300, upscaling_speed=100)


def test_a_silent_node_counts_as_room_until_its_health_checks_have_failed(fake_cluster):
    """The node joined at 5 s, so its checks come at 10 s and every 3 s. Five fail in 62 s."""
    submit()
    run_until(fake_cluster, 20)
    fake_cluster.inject(faults.SilentNode("cpu-1"))
    submit(1, 1)
    run_until(fake_cluster, 83)
    assert (alive(fake_cluster), launched(fake_cluster)) == (["cpu-1"], {"cpu": 1})
    assert fake_cluster.status().pending_demands == ()
    assert fake_cluster.explain().nodes[0].causes[0].code == "silent"
    run_until(fake_cluster, 85)
    assert removed(fake_cluster) == {"cpu-1": 84}


def test_the_tasks_of_a_silent_node_wait_until_its_machine_is_ended(fake_cluster):
    """Until then the calls to it stay open, so nothing is retried and nothing is demand."""
    [task] = submit(1, 30)
    fake_cluster.inject(faults.SilentNode("cpu-1"), after_s=20)
    ray.get(task)
    is_overlooked = fake_cluster.autoscaler == "v1" and release() < (2, 59)
    ended_s = by_version(fake_cluster, 110, 85)
    # Older releases of v1 keep the machine, so it takes gRPC's keepalive of six minutes.
    assert waves(fake_cluster) == {5: 1, 385 if is_overlooked else ended_s + 5: 1}


def test_a_silent_node_that_answers_in_time_carries_on(fake_cluster):
    [task] = submit(1, 30)
    run_until(fake_cluster, 20)
    with fake_cluster.inject(faults.SilentNode("cpu-1")):
        assert ray.wait([task], timeout=60)[0] == []
    ray.get(task, timeout=1)
    fake_cluster.advance(100)
    assert (alive(fake_cluster), waves(fake_cluster)) == (["cpu-1"], {5: 1})


@pytest.mark.skipif(kills_by_group(), reason="a task that runs alone is not tried again")
def test_a_task_that_is_killed_for_memory_brings_no_other_node(fake_cluster):
    """Its retries go back to the same node, which has room by Ray's books."""
    [task] = submit(1, 5)
    run_until(fake_cluster, 6)
    with fake_cluster.inject(faults.MemoryPressure("cpu-1")):
        run_until(fake_cluster, 200)
    kills = [int(event.time_s) for event in fake_cluster.events("out_of_memory")]
    assert kills == [6, 7, 10, 15, 24, 41, 74, 135, 196]
    assert (ray.get(task), launched(fake_cluster)) == (None, {"cpu": 1})

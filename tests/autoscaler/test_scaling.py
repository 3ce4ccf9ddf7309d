"""Launches and removals, to the second. These rely on the virtual clock."""

import time

import pytest
import ray
from ray.util.placement_group import placement_group

from fakecluster import Pool

pytestmark = [
    pytest.mark.fakecluster(autoscaler=["v1", "v2"]),
    pytest.mark.usefixtures("virtual_time"),
]


@ray.remote
def work(seconds=0):
    time.sleep(seconds)
    return ray.get_runtime_context().get_node_labels()


def times(cluster, kind):
    return [round(event.time_s) for event in cluster.events(kind)]


@pytest.mark.fakecluster(
    pools=[
        Pool(
            "gpu",
            cpus=8,
            gpus=1,
            resources={"fun": 2},
            labels={"zone": "a"},
            max_workers=2,
            boot_s=90,
        )
    ],
    idle_timeout_s=300,
)
def test_a_slow_boot_shows_as_pending(fake_cluster):
    ref = work.options(num_gpus=1).remote()
    fake_cluster.advance(30)
    assert fake_cluster.metric("autoscaler_pending_nodes", NodeType="gpu") == 1
    assert "Pending Demands" in fake_cluster.status().text
    assert ray.get(ref)["zone"] == "a"
    assert fake_cluster.now == pytest.approx(5 + 90, abs=0.01)
    assert len(fake_cluster.nodes("gpu")) == 1


@pytest.mark.fakecluster(pools=[Pool("cpu", boot_s=60)], idle_timeout_s=300)
def test_a_node_leaves_at_the_first_tick_past_its_idle_timeout(fake_cluster):
    ray.get(work.remote(102))
    fake_cluster.advance(3600)
    assert times(fake_cluster, "node_dead") == [470]  # idle from 5 + 60 + 102


@pytest.mark.fakecluster(pools=[Pool("cpu", min_workers=1, max_workers=3)], idle_timeout_s=60)
def test_a_pool_stays_between_its_minimum_and_maximum(fake_cluster):
    ray.get([work.remote(100) for _ in range(10)])
    assert len(fake_cluster.events("launch_requested")) == 3
    fake_cluster.advance(3600)
    assert len(fake_cluster.nodes("cpu")) == 1


@pytest.mark.fakecluster(pools=[Pool("cpu"), Pool("tpu", resources={"TPU": 4})])
def test_an_accelerator_is_a_plain_number(fake_cluster):
    ray.get(work.options(resources={"TPU": 4}).remote())
    assert [node.pool for node in fake_cluster.nodes()] == ["tpu"]


@pytest.mark.fakecluster(pools=[Pool("small", memory="2GiB"), Pool("large", memory="64GiB")])
def test_memory_chooses_the_pool(fake_cluster):
    ray.get(work.options(memory=10 * 2**30).remote())
    assert [node.pool for node in fake_cluster.nodes()] == ["large"]


@pytest.mark.fakecluster(pools=[Pool("cpu", cpus=8)])
def test_a_spread_group_gets_a_node_for_each_bundle(fake_cluster):
    ray.get(placement_group([{"CPU": 1}] * 3, strategy="STRICT_SPREAD").ready())
    assert len(fake_cluster.nodes("cpu")) == 3


@pytest.mark.fakecluster(pools=[Pool("cpu", max_workers=30, boot_s=60)], upscaling_speed=1.0)
def test_upscaling_speed_limits_the_first_wave(fake_cluster):
    refs = [work.remote(3600) for _ in range(30)]
    fake_cluster.advance(30)
    assert 0 < fake_cluster.status().pending_nodes["cpu"] < len(refs)
    fake_cluster.wait_until(lambda: len(fake_cluster.nodes()) == 30)


@pytest.mark.fakecluster(
    pools=[Pool("cpu", boot_s=60)],
    autoscaler=["v2"],
    upscaling_speed=1000,
    autoscaler_env={"AUTOSCALER_MAX_CONCURRENT_LAUNCHES": 2},
)
def test_a_launch_limit_from_the_environment_applies(fake_cluster):
    refs = [work.remote(3600) for _ in range(6)]
    fake_cluster.advance(5)
    assert len(fake_cluster.events("launch_requested")) == 2 < len(refs)

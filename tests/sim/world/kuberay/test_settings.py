"""What is set after a RayCluster has been read takes effect, or is refused by name."""

import time

import pytest
import ray

from fakecluster import faults
from fakecluster.backends.active import using_backend
from fakecluster.errors import InputError
from fakecluster.formats.clusters import read_cluster
from fakecluster.rayside.versions import release
from fakecluster.spec.settings import applied, as_keyword

both = pytest.mark.fakecluster(autoscaler=["v1", "v2"])


@ray.remote
def work(seconds=10_000):
    time.sleep(seconds)


def tpu(accelerator):
    selector = {
        "cloud.google.com/gke-tpu-accelerator": accelerator,
        "cloud.google.com/gke-tpu-topology": "2x2x1",
    }
    return {"limits": {"cpu": 1, "google.com/tpu": 4}, "selector": selector}


@both
def test_a_cluster_wide_maximum_caps_the_groups(start):
    cluster = start({"max_workers": 3}, a={}, b={})
    for _ in range(8):
        work.remote()
    cluster.advance(200)
    assert len(cluster.nodes()) == 3


@both
def test_the_idle_timeout_can_be_set_and_changed(start):
    cluster = start({"idle_timeout_s": 1000}, cpu={"replicas": 1})
    cluster.advance(500)
    assert len(cluster.nodes()) == 1
    cluster.inject(faults.ConfigChange(idle_timeout_s=100))
    cluster.advance(15)
    assert cluster.nodes() == []


@pytest.mark.parametrize(("speed", "first_wave"), [(None, 12), (1, 5), (8, 8)])
def test_any_upscaling_speed_takes_effect(start, speed, first_wave):
    cluster = start({"upscaling_speed": speed, "autoscaler": "v1"}, cpu={"maxReplicas": 12})
    for _ in range(12):
        work.remote()
    cluster.advance(30)
    assert len(cluster.events("launch_requested")) == first_wave


@both
def test_the_autoscaler_counts_on_the_heads_new_resources(start):
    cluster = start({"head_resources": {"CPU": 2, "licence": 1}}, cpu={})
    for _ in range(3):
        work.remote()
    cluster.advance(100)
    assert len(cluster.nodes()) == 1
    assert cluster.metric("autoscaler_cluster_resources", resource="CPU") == 3


@both
def test_new_resources_and_labels_reach_the_autoscaler_and_new_pods(start):
    cluster = start(cpu={})
    cluster.inject(faults.ConfigChange({"cpu": {"gpus": 2, "labels": {"zone": "b"}, "boot_s": 7}}))
    ray.get(work.options(num_gpus=2, label_selector={"zone": "b"}).remote(0))
    assert round(cluster.now) == 5 + 7


def test_overrides_and_boot_times_take_effect(manifest):
    file = read_cluster(manifest(cpu={}), overrides={"cpu.min_workers": 2, "max_workers": 3})
    with using_backend("simulated") as backend:
        cluster = backend.start(applied(file.spec, {"boot_s": 7}, as_keyword), 0)
        cluster.advance(7)
        assert len(cluster.nodes()) == 1 + 2
        cluster.stop()
    assert "a RayCluster cannot hold this max_workers" in file.notes[-1]


@pytest.mark.skipif(release() < (2, 59), reason="older releases ignore a group's priority")
@pytest.mark.parametrize("preferred", "ab")
def test_v2_prefers_the_group_with_the_higher_priority(start, preferred):
    cluster = start(**{name: {"priority": int(name == preferred)} for name in "ab"})
    ray.get(work.remote(0))
    assert [node.pool for node in cluster.nodes()] == [preferred]


@pytest.mark.parametrize(
    ("change", "refusal"),
    [({"max_workers": 3}, "max_workers is 3, but .* 2 hosts"), ({"cpus": 0.5}, "CPU is 0.5")],
)
def test_what_no_ray_cluster_can_hold_is_refused(start, change, refusal):
    cluster = start(pair={"numOfHosts": 2})
    with pytest.raises(InputError, match=f'group "pair": {refusal}'):
        cluster.inject(faults.ConfigChange({"pair": change}))


def test_a_cluster_wide_maximum_below_the_minimums_is_refused(start):
    with pytest.raises(InputError, match=r"Ray's autoscaler refuses this: .*max_workers"):
        start({"max_workers": 1}, cpu={"minReplicas": 2})


@pytest.mark.skipif(release() >= (2, 56), reason="this release knows tpu7x")
def test_an_accelerator_that_ray_fails_on_is_reported_as_rays_failure(start):
    with pytest.raises(InputError, match=r"""group "new": .* Ray 2\.5\d.* KeyError: 'tpu7x'"""):
        start(new=tpu("tpu7x"))


@both
def test_a_tpu_group_scales_without_any_detection(start, monkeypatch):
    from ray._private.accelerators import tpu as accelerator

    probes = []
    monkeypatch.setattr(accelerator, "_get_tpu_metadata", lambda *_, **__: probes.append("cloud"))
    monkeypatch.setattr(accelerator.glob, "glob", lambda path, **_: probes.append(path) or [])
    cluster = start(tpu=tpu("tpu-v5-lite-podslice"))
    ray.get(work.options(resources={"TPU": 4}).remote(0))
    assert cluster.nodes()[0].resources["TPU-v5litepod-4-head"] == 1
    assert probes == []

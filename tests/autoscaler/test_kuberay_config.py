"""How the config producer reads a RayCluster."""

import pytest

from fakecluster import faults

from .manifests import GPU, tpu_slice
from .support import (
    GIB,
    alive,
    by_version,
    fixed_in,
    launched,
    launched_by,
    removed,
    since,
    submit,
    waves,
)

on_both = launched_by("v1", "v2")


@on_both
@pytest.mark.parametrize(
    ("entry", "fits", "too_much"),
    [
        ({"limits": {"cpu": "1500m"}}, {"CPU": 2}, {"CPU": 3}),
        ({"limits": {}, "requests": {"cpu": 2}}, {"CPU": 2}, {"CPU": 3}),
        ({"limits": {"cpu": 3}, "requests": {"cpu": 1}}, {"CPU": 3}, {"CPU": 4}),
        ({"limits": {"cpu": 8}, "rayStartParams": {"num-cpus": "2"}}, {"CPU": 2}, {"CPU": 3}),
        ({"limits": {"cpu": 8}, "resources": {"CPU": "2", "ssd": "1"}}, {"ssd": 1}, {"CPU": 3}),
        ({"limits": {"cpu": 1, "memory": "2Gi"}}, {"memory": 2 * GIB}, {"memory": 3 * GIB}),
        ({"requests": {"memory": "2Gi"}}, {"memory": 2 * GIB}, {"memory": 3 * GIB}),
        ({"limits": {"cpu": 1, "amd.com/gpu": 2}}, {"GPU": 2}, {"GPU": 3}),
        ({**GPU, "rayStartParams": {"num-gpus": "2"}}, {"GPU": 2}, {"GPU": 3}),
        ({"rayStartParams": {"resources": r'"{\"ssd\": 2}"'}}, {"ssd": 2}, {"ssd": 3}),
        ({"limits": {"cpu": 1, "google.com/tpu": 4}}, {"TPU": 4}, {"TPU": 8}),
    ],
    ids=lambda value: next(iter(value)),
)
def test_a_group_is_launched_for_what_its_pod_states_and_no_more(kuberay, entry, fits, too_much):
    cluster = kuberay(pods=entry)
    submit(**{"CPU": 1, **too_much})  # a CPU, so that the head cannot take it
    cluster.advance(10)
    submit(**{"CPU": 1, **fits})
    cluster.advance(10)
    assert (waves(cluster), [node.idle for node in cluster.nodes()]) == ({15: 1}, [False])


@on_both
@pytest.mark.parametrize(
    ("accelerator", "topology", "resource"),
    [
        ("tpu-v4-podslice", "2x2x2", "TPU-v4-16-head"),
        ("tpu-v5p-slice", "2x2x2", "TPU-v5p-16-head"),
        ("tpu-v6e-slice", "2x4", "TPU-v6e-8-head"),
        pytest.param(
            "tpu-v5-lite-podslice", "2x4", "TPU-v5litepod-8-head", marks=fixed_in((2, 56))
        ),
        pytest.param("tpu-v5-lite-device", "2x4", "TPU-v5litepod-8-head", marks=fixed_in((2, 56))),
        pytest.param("tpu7x", "2x2x2", "TPU-v7x-16-head", marks=since(2, 56)),
    ],
)
def test_a_slice_is_launched_for_the_resource_of_its_first_host(
    kuberay, accelerator, topology, resource
):
    cluster = kuberay(tpu=tpu_slice(accelerator, topology, hosts=1))
    submit(**{resource: 1})
    cluster.advance(10)
    assert (launched(cluster), cluster.status().pending_demands) == ({"tpu": 1}, ())


@on_both
@since(2, 56)
def test_a_tpu_that_ray_does_not_know_still_scales_by_its_chips(kuberay):
    cluster = kuberay(tpu=tpu_slice("tpu-v99-slice", hosts=1))
    submit(TPU=4)
    cluster.advance(10)
    assert launched(cluster) == {"tpu": 1}


@launched_by("v2")
def test_minimums_and_maximums_are_counted_in_replicas_of_several_hosts(kuberay):
    cluster = kuberay(rack={"numOfHosts": 2, "minReplicas": 1, "maxReplicas": 2})
    submit(8, seconds=20)
    cluster.advance(200)
    assert (launched(cluster), len(alive(cluster))) == ({"rack": 4}, 2)


@on_both
def test_the_clusters_maximum_is_the_sum_of_its_groups(kuberay):
    cluster = kuberay(a={"maxReplicas": 2}, b={"maxReplicas": 3})
    submit(9)
    cluster.advance(20)
    assert launched(cluster) == {"a": 2, "b": 3}


@on_both
@pytest.mark.parametrize(("options", "timeout_s"), [({}, 60), ({"idleTimeoutSeconds": 22}, 20)])
def test_the_idle_timeout_is_read_in_seconds(kuberay, options, timeout_s):
    cluster = kuberay(spec={"autoscalerOptions": options}, cpu={"replicas": 1})
    cluster.advance(100)
    assert removed(cluster) == {"cpu-1": timeout_s + 5}


@on_both
def test_only_the_newer_autoscaler_reads_a_groups_own_idle_timeout(kuberay):
    cluster = kuberay(cpu={"replicas": 1, "idleTimeoutSeconds": 22})
    cluster.advance(100)
    assert removed(cluster) == {"cpu-1": by_version(cluster, 65, 25)}


@on_both
@pytest.mark.parametrize("mode", ["Default", "Aggressive", "Conservative"])
def test_only_the_conservative_mode_launches_a_few_at_a_time(kuberay, mode):
    options = {"autoscalerOptions": {"upscalingMode": mode}}
    cluster = kuberay({"boot_s": 60}, spec=options, cpu={"maxReplicas": 9})
    submit(9)
    cluster.advance(7)
    few = by_version(cluster, 5, 1)
    assert waves(cluster) == {5: few if mode == "Conservative" else 9}


@launched_by("v2")
@fixed_in((2, 59))
def test_the_group_of_the_higher_priority_is_launched_first(kuberay):
    cluster = kuberay(a={}, b={"priority": 2, "maxReplicas": 1}, c={"priority": 1}, d={})
    submit(2)
    cluster.advance(10)
    assert launched(cluster) == {"b": 1, "c": 1}


@launched_by("v2")
def test_a_groups_labels_meet_a_selector(kuberay):
    cluster = kuberay(a={"labels": {"zone": "x"}}, b={"labels": {"zone": "y"}})
    submit(labels={"zone": "y"})
    cluster.advance(10)
    assert launched(cluster) == {"b": 1}


@on_both
def test_an_edit_of_the_ray_cluster_is_read_at_the_next_round(kuberay):
    cluster = kuberay(cpu={"maxReplicas": 1})
    submit(3)
    cluster.advance(22)
    cluster.inject(faults.ConfigChange({"cpu": {"max_workers": 3}}))
    cluster.advance(10)
    assert waves(cluster) == {5: 1, 25: 2}

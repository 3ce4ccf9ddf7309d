import copy

import pytest
import yaml

from fakecluster.spec.pools import UNBOUNDED


@pytest.fixture
def manifest(samples):
    return yaml.safe_load(samples["kuberay"])


@pytest.fixture
def group(manifest):
    return manifest["spec"]["workerGroupSpecs"][0]


def container(group):
    return group["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda spec: {"kind": "RayJob", "spec": {"rayClusterSpec": spec}},
        lambda spec: {"kind": "RayService", "spec": {"rayClusterConfig": spec}},
        lambda spec: {"kind": "RayCronJob", "spec": {"jobTemplate": {"rayClusterSpec": spec}}},
        lambda spec: {
            "kind": "List",
            "items": [{"kind": "Pod"}, {"kind": "RayCluster", "spec": spec}],
        },
    ],
)
def test_the_cluster_is_found_in_each_kind(read, manifest, wrap):
    assert read(wrap(manifest["spec"])).spec.pools == read(manifest).spec.pools


def test_of_several_clusters_the_first_is_read_unless_one_is_named(read, refusal, manifest):
    second = copy.deepcopy(manifest) | {"metadata": {"name": "big"}}
    second["spec"]["workerGroupSpecs"][0]["maxReplicas"] = 40
    both = yaml.safe_dump_all([manifest, second])
    first = read(both)
    assert (first.spec.pools[0].max_workers, first.other_clusters) == (4, ("big",))
    assert "--cluster: big" in str(first.warnings[0])
    assert read(both, cluster="big").spec.pools[0].max_workers == 40
    assert "It has: demo, big" in refusal(both, cluster="bog")


def test_a_job_that_selects_a_cluster_is_refused_unless_the_file_has_one(read, refusal, manifest):
    job = {"kind": "RayJob", "spec": {"clusterSelector": {"ray.io/cluster": "demo"}}}
    assert "clusterSelector" in refusal(job)
    assert read(yaml.safe_dump_all([job, manifest])).warnings == ()


def test_resources_come_from_the_group_then_start_params_then_limits_then_requests(
    read, manifest, group
):
    group |= {"resources": {"CPU": "3"}, "rayStartParams": {"num-cpus": 5}}
    limits = container(group)["resources"]["limits"]
    cpus = []
    for mapping, key in [
        (group, "resources"),
        (group, "rayStartParams"),
        (limits, "cpu"),
        ({}, ""),
    ]:
        cpus.append(read(manifest).spec.pools[0].cpus)
        mapping.pop(key, None)
    assert cpus == [3, 5, 8, 1]


def test_a_placeholder_that_something_outranks_is_harmless(read, refusal, manifest, group):
    container(group)["resources"]["limits"]["cpu"] = "$CPUS"
    assert "--var CPUS=VALUE" in refusal(manifest)
    group["rayStartParams"] = {"num-cpus": "6"}
    assert read(manifest).spec.pools[0].cpus == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"template": {"spec": {"containers": [{}]}}}, '"gpu.spot" has no CPU count'),
        ({"rayStartParams": {"num-cpus": "0.5"}}, "whole number"),
        ({"rayStartParams": {"resources": '{"a": 1}'}}, "whole amounts in this form"),
        ({"resources": {"memory": "4GB"}}, "Kubernetes quantity"),
        ({"labels": {"not a key!": "x"}}, 'Ray refuses group "gpu.spot"'),
        ({"minReplicas": 5}, "minReplicas is 5, but maxReplicas is 4"),
        ({"groupName": "headgroup"}, "two pools are named"),
    ],
)
def test_a_group_that_the_real_autoscaler_fails_on_is_refused(
    refusal, manifest, group, change, message
):
    group |= change
    assert message in refusal(manifest)


def test_the_crds_defaults_apply(read, manifest, group):
    del group["minReplicas"], group["maxReplicas"], manifest["spec"]["autoscalerOptions"]
    spec = read(manifest).spec
    assert (spec.pools[0].min_workers, spec.pools[0].max_workers) == (0, UNBOUNDED)
    assert (spec.idle_timeout_s, spec.upscaling_speed) == (60, 1000)


@pytest.mark.parametrize(
    ("accelerator", "topology", "resource"),
    [
        ("tpu-v4-podslice", "2x2x2", "TPU-v4-16-head"),
        ("tpu-v5-lite-podslice", "2x4", "TPU-v5litepod-8-head"),
        ("tpu7x", "2x2x2", "TPU-v7x-16-head"),
    ],
)
def test_a_tpu_slice_counts_hosts_and_has_its_head_resource(
    read, manifest, group, accelerator, topology, resource
):
    group["numOfHosts"] = 2
    container(group)["resources"]["limits"]["google.com/tpu"] = 4
    group["template"]["spec"]["nodeSelector"] = {
        "cloud.google.com/gke-tpu-accelerator": accelerator,
        "cloud.google.com/gke-tpu-topology": topology,
    }
    (pool,) = read(manifest).spec.pools
    assert (pool.min_workers, pool.max_workers, pool.resources) == (2, 8, {"TPU": 4, resource: 1})


@pytest.mark.parametrize(("replicas", "nodes"), [(0, 1), (3, 3), (9, 4)])
def test_without_autoscaling_the_cluster_stays_at_its_replicas(
    read, manifest, group, replicas, nodes
):
    del manifest["spec"]["enableInTreeAutoscaling"]
    group["replicas"] = replicas
    file = read(manifest)
    assert (file.spec.autoscaler, file.spec.pools[0].fixed_workers) == (None, nodes)
    assert file.notes == (
        f"autoscaling is off, so the cluster stays at its replicas (gpu.spot: {nodes}).",
    )
    switched_on = file.with_autoscaler("v1")
    assert switched_on.notes == ()
    assert switched_on.spec.kuberay["spec"]["enableInTreeAutoscaling"]
    assert not file.spec.kuberay["spec"]["enableInTreeAutoscaling"]


@pytest.mark.parametrize(
    ("option", "variable", "image", "ray_version", "expected"),
    [
        ("v1", None, "rayproject/ray:2.55.0", None, "v1"),
        (None, "0", "rayproject/ray:2.55.0", None, "v1"),
        (None, "1", "rayproject/ray:2.30.0", None, "v2"),
        (None, None, "rayproject/ray:2.47.1-gpu", "2.55.0", "v1"),
        (None, None, "rayproject/ray:2.48.0", None, "v2"),
        (None, None, "ours/trainer:1.2.3", "2.9.0", "v1"),
        (None, None, "ours/trainer:1.2.3", None, "v2"),
    ],
)
def test_the_autoscaler_is_the_one_that_kuberay_would_start(
    read, manifest, option, variable, image, ray_version, expected
):
    manifest["spec"] |= {"autoscalerOptions": {"version": option}, "rayVersion": ray_version}
    env = [{"name": "RAY_enable_autoscaler_v2", "value": variable}] if variable else []
    container(manifest["spec"]["headGroupSpec"]).update(image=image, env=env)
    assert read(manifest).spec.autoscaler == expected


def test_the_autoscalers_environment_is_kept(read, manifest):
    manifest["spec"]["autoscalerOptions"]["env"] = [
        {"name": "AUTOSCALER_MAX_CONCURRENT_LAUNCHES", "value": "50"},
        {"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "2"},
    ]
    spec = read(manifest).spec
    assert spec.autoscaler_env == {"AUTOSCALER_MAX_CONCURRENT_LAUNCHES": 50}
    assert spec.update_interval_s == 2


@pytest.mark.parametrize("name", ["kuberay", "helm"])
def test_rays_converter_reads_the_normalised_cluster_as_we_do(read, samples, name):
    from ray.autoscaler._private.kuberay import autoscaling_config

    overrides = {"gpu.spot.max_workers": 9, "idle_timeout_minutes": 3, "upscaling_speed": 1}
    spec = read(samples[name], overrides=overrides).spec
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(spec.kuberay)
    node_type = config["available_node_types"]["gpu.spot"]
    assert (node_type["resources"], node_type["max_workers"]) == (spec.pools[0].ray_resources, 9)
    assert (config["idle_timeout_minutes"], config["upscaling_speed"]) == (3, 1)
    assert config["head_node_type"] == spec.head.name


def test_helm_values_merge_with_the_charts_defaults(read):
    values = {
        "head": {"resources": {}},
        "worker": {"resources": {"limits": {"memory": None}, "requests": {"memory": "2G"}}},
        "additionalWorkerGroups": {
            "smallGroup": {"disabled": False, "labels": {"of the": "pod"}},
            "own": {"rayStartParams": {"num-cpus": 3}},
        },
    }
    spec = read({"image": {"repository": "app"}, "ray-cluster": values}).spec
    assert spec.head.ray_resources == {"CPU": 1, "memory": 5 * 2**30}
    assert [(p.name, p.cpus, p.memory, p.min_workers, p.max_workers) for p in spec.pools] == [
        ("workergroup", 1, 2 * 10**9, 1, 5),
        ("own", 3, 2**30, 0, UNBOUNDED),
        ("smallGroup", 1, 2**30, 0, 5),
    ]
    assert read("worker: {disabled: true}").spec.pools == ()


def test_the_chart_takes_a_maximum_of_zero_for_none(read):
    file = read("worker: {maxReplicas: 0}")
    assert file.spec.pools[0].max_workers == UNBOUNDED
    assert "disabled: true" in str(file.warnings[0])

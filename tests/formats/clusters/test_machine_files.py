"""Launcher files and Anyscale compute configs, whose nodes are cloud machines."""

import copy

import pytest

from fakecluster.formats.clusters.instance_types import find_machine
from fakecluster.spec.pools import UNBOUNDED


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("m5.large", (2, 0)),
        ("g5.12xlarge", (48, 4)),
        ("p3.8xlarge", (32, 4)),
        ("n2-highmem-16", (16, 0)),
        ("zones/us-west1-a/machineTypes/c3-standard-22-lssd", (22, 0)),
        ("n2-custom-6-16384", (6, 0)),
        ("g2-standard-24", (24, 2)),
        ("n1-standard-32-nvidia-tesla-t4-2", (32, 2)),
        ("a2-highgpu-2g-nvidia-a100-40gb-2", (24, 2)),
        ("Standard_D8s_v3", (8, 0)),
        ("8CPU-32GB-1xT4", (8, 1)),
        ("g2-standard-7", None),
        ("Standard_D3_v2", None),
        ("Standard_NC6s_v3", None),
        ("m5.enormous", None),
    ],
)
def test_instance_types_resolve_offline(name, size):
    machine = find_machine(name)
    assert (machine and (machine.cpus, machine.gpus)) == size


def launcher(provider, **node_types):
    head = {"head": {"resources": {"CPU": 0}}}
    return {
        "provider": {"type": provider},
        "head_node_type": "head",
        "available_node_types": head | node_types,
    }


def test_on_aws_the_machine_fills_in_what_the_file_leaves_out(read, samples):
    spec = read(samples["launcher"]).spec
    assert spec.head.ray_resources == {"CPU": 0}
    assert spec.pools[0].ray_resources == {
        "CPU": 8,
        "GPU": 1,
        "memory": int(32 * 2**30 * 0.7),
        "accelerator_type:A10G": 1,
        "licence": 2,
    }


def test_on_gcp_the_declared_resources_stand_alone(read):
    machine = {"machineType": "n1-standard-8", "guestAccelerators": [{"acceleratorCount": 2}]}
    file = read(launcher("gcp", w={"resources": {"CPU": 6}, "node_config": machine}))
    assert file.spec.pools[0].ray_resources == {"CPU": 6}
    assert (file.sizing().cpus, file.sizing().gpus, file.cloud) == (16, 4, "gce")
    undeclared = read(launcher("gcp", w={"node_config": machine}))
    assert (undeclared.spec.pools[0].cpus, undeclared.spec.pools[0].gpus) == (8, 2)
    assert "only on AWS" in str(undeclared.warnings[0])


def test_a_gcp_tpu_has_its_head_resource(read):
    tpu = {"acceleratorConfig": {"type": "V5LITE_POD", "topology": "2x4"}}
    file = read(launcher("gcp", w={"resources": {"TPU": 4}, "node_config": tpu}))
    assert file.nodes["w"].resources == {"TPU": 4, "TPU-v5litepod-8-head": 1}


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (launcher("aws", w={"node_config": {}}), "neither resources nor an instance type"),
        (launcher("aws", w={"node_config": {"InstanceType": "z9.vast"}}), '"z9.vast" is unknown'),
        (
            launcher(
                "azure", w={"node_config": {"azure_arm_parameters": {"vmSize": "Standard_F4"}}}
            ),
            "has no resources",
        ),
        (launcher("aws", w={"resources": {"CPU": 1}, "min_workers": 3}), "defaults to 2"),
        (launcher("aws") | {"head_node_type": "haed"}, 'Did you mean "head"?'),
        ({"provider": {"type": "local"}}, "gives no node resources"),
        ({"auto_select_worker_config": True}, "Anyscale picks worker types"),
        ({"compute_config": "ours:3"}, 'only names "ours:3"'),
        ({"worker_nodes": [{"name": "w"}]}, "has no instance_type"),
    ],
)
def test_a_file_that_does_not_say_what_its_nodes_are_is_refused(refusal, file, message):
    assert message in refusal(file)


@pytest.mark.parametrize(
    "file",
    [
        {"provider": {"type": "aws"}},
        {"provider": {"type": "gcp"}, "max_workers": 7},
        {"provider": {"type": "azure"}, "idle_timeout_minutes": 1},
        launcher("aws", w={"resources": {"CPU": 1}}) | {"max_workers": 9},
        launcher("aws", head={"resources": {"CPU": 1}, "max_workers": 2}),
        {
            "provider": {"type": "aws"},
            "min_workers": 1,
            "head_node": {"InstanceType": "m5.large"},
            "worker_nodes": {"InstanceType": "m5.xlarge"},
        },
    ],
)
def test_defaults_are_those_of_rays_own_prepare_config(read, file):
    from ray.autoscaler._private.util import prepare_config

    config, spec = prepare_config(copy.deepcopy(file)), read(file).spec
    assert {
        pool.name: (pool.min_workers, pool.max_workers) for pool in (spec.head, *spec.pools)
    } == {
        name: (node_type["min_workers"], node_type["max_workers"])
        for name, node_type in config["available_node_types"].items()
    }
    assert (spec.head.name, spec.max_workers) == (config["head_node_type"], config["max_workers"])
    assert spec.idle_timeout_s == config["idle_timeout_minutes"] * 60


def test_a_node_types_priority_reaches_its_pool(read):
    file = read(launcher("aws", w={"resources": {"CPU": 1}, "priority": -3}))
    assert (file.spec.pool("w").priority, file.warnings) == (-3, ())


def test_the_default_cluster_maximum_is_pointed_out(read):
    file = read(launcher("aws", w={"resources": {"CPU": 1}, "max_workers": 50}))
    assert file.is_default("max_workers") and not file.is_default("w.max_workers")
    assert "default of 2 caps all pools" in file.notes[0]


def test_minimums_above_the_cluster_maximum_get_a_warning(read):
    file = read(launcher("aws", w={"resources": {"CPU": 1}, "min_workers": 3, "max_workers": 3}))
    assert "min_workers add up to 3" in str(file.warnings[0])


def test_node_types_alone_make_a_cluster(read):
    spec = read("available_node_types: {cpu: {resources: {CPU: 4}, max_workers: 30}}").spec
    assert (spec.head.cpus, spec.max_workers, spec.worker_limit) == (0, None, 30)
    with_head = read("available_node_types: {w: &w {resources: {CPU: 4}}, head: *w}")
    assert (with_head.spec.head.name, with_head.spec.worker_limit) == ("head", UNBOUNDED)


def test_a_start_command_can_choose_v1(read, samples):
    command = "head_start_ray_commands: [RAY_enable_autoscaler_v2=0 ray start --head]"
    assert read(samples["launcher"] + command).spec.autoscaler == "v1"


def test_a_lower_case_cpu_gets_a_warning(read):
    file = read(launcher("aws", w={"resources": {"cpu": 4}}))
    assert file.warnings[0].remedy == 'Did you mean "CPU"?'


def test_anyscales_defaults_apply(read):
    config = {"head_node": {"instance_type": "g5.xlarge"}}
    assert read(config).spec.head.gpus == 1
    config["worker_nodes"] = [
        {"instance_type": "m5.large"},
        {"name": "sized", "required_resources": {"CPU": 4, "memory": "16Gi"}, "max_nodes": 1},
    ]
    file = read({"name": "a job", "compute_config": config})
    assert file.spec.head.ray_resources == {"CPU": 0}
    assert [(p.name, p.cpus, p.max_workers) for p in file.spec.pools] == [
        ("m5.large", 2, 10),
        ("sized", 4, 1),
    ]
    assert (file.sizing().cpus, file.sizing().gpus) == (28, 1)


def test_legacy_anyscale_nests_its_custom_resources(read, samples):
    assert read(samples["anyscale-legacy"]).spec.pools[0].resources["licence"] == 2

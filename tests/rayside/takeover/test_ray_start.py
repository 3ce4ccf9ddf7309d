"""Clusters that a test starts with `ray start`, or with a provider of its own."""

import json
import os
import subprocess
import time

import pytest
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.cluster_utils import AutoscalingCluster

from fakecluster.errors import NotSimulated

POOLS = {"gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 2}}


@pytest.fixture(autouse=True)
def stopped_afterwards(simulation):
    yield
    ray.shutdown()
    command("stop")


def command(*arguments, **options):
    return subprocess.run(["ray", *arguments], capture_output=True, text=True, **options)


def where(**options):
    return ray.get(ray.remote(**options)(lambda: ray.get_runtime_context().get_node_id()).remote())


def test_a_head_and_a_worker_have_what_their_commands_give_them(tmp_path):
    (tmp_path / "labels.yaml").write_text("rack: seven\n")
    head = command("start", "--head", "--port=7001", "--num-cpus=0", check=True)
    assert "Ray runtime started." in head.stdout
    options = ["--address=localhost:7001", "--num-cpus=3", "--labels-file=labels.yaml"]
    variables = {**os.environ, "RAY_NODE_ZONE": "north", "FLAVOUR": "mint"}
    command("start", *options, cwd=tmp_path, env=variables, check=True)
    ray.init(address="127.0.0.1:7001")
    _, worker = ray.nodes()
    assert worker["Resources"]["CPU"] == 3
    assert worker["Labels"] == {
        "ray.io/node-id": where(num_cpus=1),
        "ray.io/availability-zone": "north",
        "rack": "seven",
    }
    assert ray.get(ray.remote(lambda: os.environ["FLAVOUR"]).remote()) == "mint"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--head", "--labels=xxx"], "Label string is not a key-value pair"),
        (["--head", "--num-cpus=many"], "'many' is not a valid integer"),
        (["--head", '--resources={"half": 0.5}'], "must all be whole numbers"),
        (["--address=auto"], "Could not find any running Ray instance"),
    ],
)
def test_rays_own_checks_apply(arguments, complaint):
    result = command("start", *arguments)
    assert result.returncode != 0 and complaint in result.stderr


def test_a_command_that_would_block_is_refused(simulation):
    assert "--block` is not simulated" in command("start", "--head", "--block").stderr
    assert [type(error) for error in simulation.take_errors()] == [NotSimulated]


@pytest.mark.parametrize("v2", ["0", "1"])
def test_a_head_with_an_autoscaling_config_scales(simulation, tmp_path, v2):
    pools = {**POOLS, "boss": {"resources": {}, "node_config": {}}}
    config = {"provider": {"type": "aws"}, "head_node_type": "boss", "available_node_types": pools}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    variables = {**os.environ, "RAY_enable_autoscaler_v2": v2}
    option = f"--autoscaling-config={tmp_path / 'config.yaml'}"
    command("start", "--head", option, env=variables, check=True)
    ray.init(address="auto")
    node_id, cluster = where(num_gpus=1), simulation.current()
    assert [(node.pool, node.id) for node in cluster.nodes()][1:] == [("gpu", node_id)]
    assert cluster.spec.autoscaler == f"v{int(v2) + 1}"


class SlowProvider(FakeMultiNodeProvider):
    """Fails until its minute has passed."""

    def __init__(self, *args):
        super().__init__(*args)
        self.ready_s = time.time() + 60

    def create_node_with_resources_and_labels(self, config, tags, count, resources, labels):
        if time.time() < self.ready_s:
            raise RuntimeError("not yet")
        labels = {"made-by": "me"}
        super().create_node_with_resources_and_labels(config, tags, count, resources, labels)


class SlowCluster(AutoscalingCluster):
    def _generate_config(self, *args, **kwargs):
        config = super()._generate_config(*args, **kwargs)
        config["provider"] |= {"type": "external", "module": f"{__name__}.SlowProvider"}
        return config


@pytest.mark.parametrize("v2", [False, True])
def test_a_subclass_of_autoscaling_cluster_gets_nodes_from_its_own_provider(simulation, v2):
    SlowCluster({"CPU": 0}, POOLS, autoscaler_v2=v2).start()
    ray.init(address="auto")
    node_id = where(num_gpus=1)
    assert simulation.current().now > 60
    assert [n["NodeID"] for n in ray.nodes() if n["Labels"].get("made-by") == "me"] == [node_id]
    time.sleep(30)
    assert "GPU" not in ray.cluster_resources()


@pytest.mark.parametrize("v2", [False, True])
def test_a_provider_that_would_use_ssh_is_refused(v2):
    cluster = SlowCluster({"CPU": 0}, POOLS, autoscaler_v2=v2)
    cluster._config["provider"]["disable_node_updaters"] = False
    with pytest.raises(NotSimulated, match="set up over SSH"):
        cluster.start()

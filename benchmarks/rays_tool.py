"""Makes Ray's own fake cluster usable from a wheel. As a pytest plugin, gives Ray's fixtures.

Starting that cluster runs `ray stop --force`, which ends every Ray on the machine.
"""

import io
import json

import pytest
import ray
import ray.cluster_utils

from fakecluster.rayside.autoscaler.config import autoscaling_config, spec_of_autoscaling_cluster

PROVIDER = {
    # By its own type, "fake_multinode", the monitor would look for the missing file too.
    "type": "external",
    "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
    "use_node_id_as_ip": True,
    "disable_node_updaters": True,
    "disable_launch_config_check": True,
}


def supply_missing_config():
    """AutoscalingCluster starts from an example.yaml that the wheel lacks."""
    config = autoscaling_config(spec_of_autoscaling_cluster({}, {}, False, {}), PROVIDER)

    def open_or_supply(path, *args):
        is_missing = str(path).endswith("example.yaml")
        return io.StringIO(json.dumps(config)) if is_missing else open(path, *args)

    ray.cluster_utils.open = open_or_supply


@pytest.fixture
def shutdown_only():
    yield
    ray.shutdown()


@pytest.fixture
def local_autoscaling_cluster(request, enable_v2):
    supply_missing_config()
    head, pools, system_config = json.loads(json.dumps(request.param))
    cluster = ray.cluster_utils.AutoscalingCluster(head, pools, autoscaler_v2=enable_v2)
    cluster.start(_system_config=system_config)
    yield
    ray.shutdown()
    cluster.shutdown()

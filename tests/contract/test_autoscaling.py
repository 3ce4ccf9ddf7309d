"""What Ray's own users of AutoscalingCluster rely on."""

import subprocess

import pytest
import ray
from ray._common.usage.usage_lib import get_extra_usage_tags_to_report
from ray._private.test_utils import run_string_as_driver_nonblocking
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.cluster_utils import AutoscalingCluster
from ray.util import placement_group, remove_placement_group

from .support import eventually, get


@pytest.fixture(scope="module", autouse=True)
def autoscaling_cluster(backend):
    pools = {
        tier: {
            "resources": {"CPU": 1},
            "labels": {"tier": tier},
            "node_config": {},
            "max_workers": 1,
        }
        for tier in ("gold", "tin")
    }
    cluster = AutoscalingCluster({"CPU": 0}, pools, autoscaler_v2=True, idle_timeout_minutes=60)
    cluster.start()
    ray.init("auto")
    yield
    ray.shutdown()
    cluster.shutdown()


def busy_workers():
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    names = [node.ray_node_type_name for node in status.active_nodes]
    return [name for name in names if name in ("gold", "tin")]


def test_the_autoscaler_records_its_version():
    gcs = ray._raylet.GcsClient(ray.get_runtime_context().gcs_address)
    eventually(lambda: get_extra_usage_tags_to_report(gcs).get("autoscaler_version"), "v2")


def test_the_work_of_a_second_driver_is_seen_on_the_node_launched_for_it():
    driver = run_string_as_driver_nonblocking("""
import ray, time
ray.init("auto")
actor = ray.remote(num_cpus=1, label_selector={"tier": "tin"})(type("Idle", (), {})).remote()
time.sleep(600)
""")
    eventually(busy_workers, ["tin"])
    driver.terminate()
    driver.wait()
    eventually(busy_workers, [])


def test_a_raylet_that_is_killed_from_a_shell_is_replaced_for_its_group():
    def home():
        return ray.util.placement_group_table(group)["bundles_to_node_id"][0]

    group = placement_group([{"CPU": 1}], bundle_label_selector=[{"tier": "tin"}])
    get(group.ready())
    doomed = home()
    search = f"ps auxww | grep 'raylet .*--node_id={doomed}' | grep -v grep"
    pid = subprocess.check_output(search, shell=True, text=True).split()[1]
    subprocess.run(["kill", "-9", pid], check=True)
    eventually(lambda: home() not in ("", doomed))
    remove_placement_group(group)

"""A cluster without a provider has a monitor too, which its variables choose.

No test here adds a node: v2's monitor fails for good on one that comes and goes between two ticks.
"""

import pytest
import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.cluster_utils import Cluster
from ray.exceptions import TaskUnschedulableError

from .support import error_of, eventually, run


@pytest.fixture(scope="module", autouse=True)
def cluster(backend):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_enable_autoscaler_v2", "1")
        patch.setenv("RAY_enable_infeasible_task_early_exit", "true")
        cluster = Cluster()
        cluster.add_node(num_cpus=1)
        ray.init(address=cluster.address)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


def test_it_is_v2s(cluster):
    def idle():
        return [node.node_id for node in get_cluster_status(cluster.address).idle_nodes]

    assert is_autoscaler_v2(fetch_from_server=True)
    eventually(idle, [cluster.head_node.node_id])


def test_it_has_infeasible_work_cancelled():
    assert type(error_of(run.options(num_gpus=3).remote(int))) is TaskUnschedulableError

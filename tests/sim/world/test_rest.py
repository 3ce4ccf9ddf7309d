"""How a run until rest ends."""

import pytest

from fakecluster import FakeCluster, Pool, faults
from fakecluster.sim.world.rest import Ending, cluster_waits, run_until_rest


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        (faults.SlowLaunch(None, 1), Ending.REST),
        (faults.Stockout(), Ending.STUCK),
        (faults.NeverJoins("cpu"), Ending.CHURN),
    ],
)
def test_a_wait_for_a_node_ends_in_one_of_three_ways(fault, ending):
    pools = [Pool("cpu", max_workers=1)]
    with FakeCluster(pools, update_interval_s=60) as cluster, cluster.inject(fault):
        cluster.expect_autoscaler_error()
        cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 1}}))
        world = cluster._cluster.world
        assert run_until_rest(world, lambda: len(world.nodes) > 1, None, world.on_event) is ending


def test_an_idle_node_that_a_minimum_keeps_is_not_waited_for():
    with FakeCluster([Pool("cpu", min_workers=1, boot_s=30)], idle_timeout_s=9999) as cluster:
        cluster.advance(10)
        assert dict(cluster_waits(cluster._cluster.world)) == {"a boot": 30}
        cluster.advance(100)
        assert dict(cluster_waits(cluster._cluster.world)) == {}
        cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 0}}))
        assert dict(cluster_waits(cluster._cluster.world)) == {"an idle timeout": 9999}

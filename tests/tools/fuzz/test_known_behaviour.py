"""What Ray does in each case of docs/ray-behaviour.md. A failure means that Ray has changed."""

import pytest
import ray
from ray.autoscaler.sdk import request_resources
from ray.util import placement_group, placement_group_table

from fakecluster import InvariantViolation, Pool, faults


@ray.remote(num_cpus=1)
class Server:
    pass


@pytest.mark.fakecluster([Pool("cpu")], autoscaler="v1")
def test_v1_never_replaces_the_machine(fake_cluster):
    with fake_cluster.inject(faults.NeverJoins()):
        ray.remote(lambda: None).remote()
        fake_cluster.advance(10)

    with pytest.raises(InvariantViolation, match="Ray has not started on cpu-1"):
        fake_cluster.check_liveness(within_s=86400)


@pytest.mark.fakecluster([Pool("cpu", max_workers=2)], autoscaler=["v1", "v2"])
def test_only_v1_pays_for_part_of_a_group(fake_cluster):
    placement_group([{"CPU": 1}] * 3)
    fake_cluster.advance(86400)
    assert len(fake_cluster.nodes()) == {"v1": 2, "v2": 0}[fake_cluster.autoscaler]


@pytest.mark.fakecluster([Pool("old", min_workers=1), Pool("new")], autoscaler=["v1", "v2"])
def test_nothing_scales_after_the_edit(fake_cluster):
    fake_cluster.advance(20)
    fake_cluster.expect_autoscaler_error("KeyError: 'old'")
    fake_cluster.inject(faults.ConfigChange({"old": None}))
    placement_group([{"CPU": 1}] * 3)
    fake_cluster.advance(60)
    assert [node.name for node in fake_cluster.nodes()] == ["old-1"]


@pytest.mark.fakecluster([Pool("gpu", cpus=2, gpus=1, min_workers=2)], autoscaler=["v1", "v2"])
def test_the_group_waits_and_nothing_is_launched(fake_cluster):
    _server = Server.remote()
    fake_cluster.advance(20)
    group = placement_group([{"CPU": 1, "GPU": 1}, {"CPU": 2}], "STRICT_SPREAD")
    fake_cluster.advance(3600)
    assert placement_group_table(group)["state"] == "PENDING"
    assert len(fake_cluster.events("launch_requested")) == 2


@pytest.mark.fakecluster([Pool("gpu", gpus=2)], autoscaler=["v1", "v2"])
def test_the_third_actor_never_starts(fake_cluster):
    _servers = [Server.options(num_cpus=0, num_gpus=0.6).remote() for _ in range(3)]
    fake_cluster.advance(3600)
    assert len(fake_cluster.nodes()) == 1
    assert fake_cluster.status().pending_demands[0].resources == {"GPU": 0.6}


@pytest.mark.fakecluster([Pool("cpu"), Pool("spare", cpus=0)], autoscaler="v1", max_workers=1)
def test_two_machines_run_under_a_maximum_of_one(fake_cluster):
    _server = Server.remote()
    fake_cluster.advance(20)
    fake_cluster.inject(faults.ConfigChange({"spare": {"min_workers": 1}}))
    fake_cluster.advance(5)
    assert [node.name for node in fake_cluster.nodes()] == ["cpu-1", "spare-1"]
    fake_cluster.advance(5)
    assert [node.name for node in fake_cluster.nodes()] == ["spare-1"]


@pytest.mark.fakecluster([Pool("cpu"), Pool("spare", cpus=0)], autoscaler="v2", max_workers=1)
def test_every_round_fails_after_a_minimum_is_raised(fake_cluster):
    _server = Server.remote()
    fake_cluster.advance(20)
    fake_cluster.expect_autoscaler_error("AssertionError")
    fake_cluster.inject(faults.ConfigChange({"spare": {"min_workers": 1}}))
    fake_cluster.advance(50)
    assert len(fake_cluster.events("autoscaler_error")) == 10


@pytest.mark.fakecluster([Pool("cpu")], autoscaler="v2")
def test_every_round_fails_while_the_request_is_open(fake_cluster):
    fake_cluster.inject(faults.LostLaunch())
    ray.remote(lambda: None).remote()
    fake_cluster.advance(10)
    fake_cluster.expect_autoscaler_error("from REQUESTED to RAY_STOP_REQUESTED")
    fake_cluster.inject(faults.ConfigChange({"cpu": {"max_workers": 0}}))
    fake_cluster.advance(50)
    assert len(fake_cluster.events("autoscaler_error")) == 10


@pytest.mark.fakecluster([Pool("small"), Pool("large", cpus=4)], autoscaler="v2", max_workers=1)
def test_nothing_is_launched(fake_cluster):
    request_resources(num_cpus=2)
    fake_cluster.advance(3600)
    assert fake_cluster.nodes() == []
    assert fake_cluster.explain().codes == {"request_refused"}

"""`explain()` names the cause of each open report in docs/ray-reports.md."""

import time

import pytest
import ray
from ray.autoscaler.sdk import request_resources

from fakecluster import Pool, faults
from fakecluster.rayside.versions import release

work = ray.remote(lambda: time.sleep(3600))


@pytest.mark.fakecluster([Pool("a"), Pool("b")])
def test_the_refusals_and_the_untried_pool(fake_cluster):
    fake_cluster.inject(faults.Stockout("a"))
    work.remote()
    fake_cluster.advance(60)
    (demand,) = fake_cluster.explain().pending
    assert demand.cause.code == "launch_failed"
    assert "InsufficientInstanceCapacity" in demand.cause.text
    assert 'has not tried "b"' in demand.cause.text


@pytest.mark.fakecluster([Pool("cpu", max_workers=5)], autoscaler=["v1", "v2"])
def test_the_booting_nodes_that_nothing_needs(fake_cluster):
    fake_cluster.inject(faults.NeverJoins("cpu"))
    refs = [work.remote() for _ in range(5)]
    fake_cluster.advance(60)
    for ref in refs:
        ray.cancel(ref)
    fake_cluster.advance(1800 if release() >= (2, 54) else 200)  # older v2 gives up after 300 s
    held = fake_cluster.explain().nodes
    assert [node.causes[0].code for node in held] == ["pending_unneeded"] * 5


@pytest.mark.fakecluster([Pool("cpu", max_workers=4)])
def test_the_maximum_that_voids_a_request(fake_cluster):
    request_resources(bundles=[{"CPU": 1}] * 5)
    fake_cluster.advance(60)
    (demand,) = fake_cluster.explain().pending
    assert demand.cause.code == "request_too_large"
    assert "max_workers=4" in demand.cause.text

"""v2 ends a RayCluster to which no driver is attached."""

import pytest
import ray

from fakecluster import faults

from .support import launched_by, run_until, since, waves

pytestmark = [launched_by("v2"), since(2, 60)]


@pytest.fixture
def start(kuberay):
    def start(**options):
        spec = {"idleTerminationOptions": {"timeoutSeconds": 100, **options}}
        return kuberay(spec=spec, cpu={"minReplicas": 1})

    return start


def test_a_cluster_with_a_driver_stays(start):
    cluster = start()
    cluster.advance(1000)
    assert cluster.kubernetes().writes == ()


def test_a_cluster_without_one_is_suspended_after_its_timeout(start):
    cluster = start()
    run_until(cluster, 52)
    ray.shutdown()
    cluster.advance(1000)
    view = cluster.kubernetes()
    assert (waves(cluster, "cluster_suspended"), view.pods) == ({155: 1}, ())
    assert view.ray_cluster["spec"]["idleSuspend"] is True


def test_a_driver_that_came_and_went_between_two_rounds_starts_the_timeout_again(start):
    cluster = start()
    ray.shutdown()
    run_until(cluster, 51)
    ray.init(address=cluster.address)
    ray.shutdown()
    cluster.advance(1000)
    assert waves(cluster, "cluster_suspended") == {155: 1}


def test_a_cluster_is_deleted_only_once_it_has_its_finalizer(start):
    cluster = start(policy="Delete")
    ray.shutdown()
    with cluster.inject(faults.ApiError(422, writes_only=True)):
        run_until(cluster, 107)
    cluster.advance(100)
    view = cluster.kubernetes()
    calls = [(write.method, write.status) for write in view.writes]
    assert calls == [("PATCH", 422), ("PATCH", 200), ("DELETE", 200)]
    assert view.ray_cluster["metadata"]["finalizers"] == [
        "ray.io/idle-termination-cleanup-finalizer"
    ]
    assert waves(cluster, "cluster_deleted") == {110: 1}


def test_a_suspension_that_is_refused_is_repeated(start):
    cluster = start()
    ray.shutdown()
    with cluster.inject(faults.ApiError(writes_only=True)):
        run_until(cluster, 112)
    cluster.advance(100)
    assert waves(cluster, "cluster_suspended") == {115: 1}

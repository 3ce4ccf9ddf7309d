import gc
import threading
import time
import weakref

import psutil
import ray

from fakecluster import FakeCluster, Pool


@ray.remote
class Sleeper:
    async def ready(self):
        return True


def use_a_cluster(autoscaler):
    """Leaves tasks and an actor running, and returns a weak reference to the simulated world."""
    with FakeCluster([Pool("cpu", cpus=2)], autoscaler=autoscaler) as cluster:
        sleeper = Sleeper.remote()
        _running = [ray.remote(lambda: time.sleep(3600)).remote() for _ in range(2)]
        ray.get(sleeper.ready.remote())
        cluster.advance(10)
        return weakref.ref(cluster._cluster.world)


def test_clusters_leave_no_thread_descriptor_or_state_behind():
    def held():
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds()

    use_a_cluster("v2")  # the first reserves the metrics port
    threads, descriptors = held()
    worlds = [use_a_cluster(version) for version in ("v1", "v2") * 3]
    threads_after, descriptors_after = held()
    assert threads_after <= threads and descriptors_after <= descriptors
    assert [world() for world in worlds] == [None] * len(worlds)

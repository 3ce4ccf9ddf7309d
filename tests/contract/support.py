"""What the contract tests share. They wait for states, never for a fixed time to be enough."""

import sys
import time

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # real workers cannot import it

PATIENCE_S = 40
LARGE = 200_000  # bytes: too many to travel inline


def large(word):
    """Too large to travel inline, and not the same as another word's."""
    return (word * LARGE)[:LARGE].encode()


def get(refs):
    return ray.get(refs, timeout=PATIENCE_S)


def error_of(ref):
    try:
        value = get(ref)
    except Exception as error:
        return error.with_traceback(None)
    raise AssertionError(f"expected an error, got {value!r:.200}")


def eventually(read, expected=True):
    deadline = time.monotonic() + PATIENCE_S
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == expected, f"{found!r} is not {expected!r}"


def pending(*refs):
    return ray.wait(list(refs), timeout=0.7, fetch_local=False)[0] == []


def finish(*refs):
    """Wait without fetching, which would leave a copy on the driver's node."""
    _, left = ray.wait(list(refs), num_returns=len(refs), timeout=PATIENCE_S, fetch_local=False)
    assert left == []


def free(name="CPU"):
    return ray.available_resources().get(name, 0)


def here():
    return ray.get_runtime_context().get_node_id()


def gcs():
    return ray._raylet.GcsClient(address=ray.get_runtime_context().gcs_address)


def reported():
    """What the autoscaler is told."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    return get_cluster_resource_state(gcs())


def demands():
    entries = reported().pending_resource_requests
    return sorted((sorted(e.request.resources_bundle.items()), e.count) for e in entries)


def on(node, soft=False, **options):
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node.node_id, soft, **options)}


def inside(group, index=-1, capture=None):
    return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, index, capture)}


def remove(cluster, node, graceful=True):
    """End a node, and wait until the GCS knows."""
    cluster.remove_node(node, allow_graceful=graceful)
    eventually(lambda: any(n["Alive"] for n in ray.nodes() if n["NodeID"] == node.node_id), False)


class Gate:
    """Holds work and counts arrivals, through files: no actor to start, no CPU lent."""

    def __init__(self, folder):
        self._log, self._opened = folder / "arrivals", folder / "opened"
        self._log.touch()

    def arrive(self):
        with self._log.open("a") as log:
            log.write("x")
        return self.arrivals()

    def arrivals(self):
        return len(self._log.read_text())

    def wait(self):
        self.arrive()
        while not self._opened.exists():
            time.sleep(0.05)
        return here()

    def expect(self, count):
        eventually(self.arrivals, count)

    def open(self):
        self._opened.touch()


@ray.remote
def run(function, *args):
    return function(*args)


@ray.remote
class Runner:
    def __init__(self, setup=None):
        self.kept = setup and setup()

    def run(self, function, *args):
        return function(*args)

    def keep(self, function, *args):
        self.kept = function(*args)
        return [self.kept]

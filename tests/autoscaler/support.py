"""The words in which the cases are written. A tick comes every 5 s, so the first is at 5 s."""

import math
import re
import time
from collections import Counter

import pytest
import ray
from ray.util.placement_group import placement_group

from fakecluster.rayside.versions import release

HOUR_S = 3600
GIB = 2**30
STILL_OPEN = (math.inf, 0)
HEAD = "ray.head.default"


def on_both(*pools, **settings):
    return _marker(["v1", "v2"], pools, settings)


def on_v1(*pools, **settings):
    return _marker(["v1"], pools, settings)


def on_v2(*pools, **settings):
    return _marker(["v2"], pools, settings)


def _marker(versions, pools, settings):
    """A list, even of one, puts the version into the case's id, where `-k` finds it."""
    return pytest.mark.fakecluster(
        **({"pools": pools} if pools else {}), autoscaler=versions, **settings
    )


def launched_by(*versions):
    """For the cases that start their cluster with the `launcher` fixture."""
    return pytest.mark.parametrize("fakecluster_autoscaler", versions)


def since(major, minor):
    return pytest.mark.skipif(release() < (major, minor), reason=f"new in Ray {major}.{minor}")


def fixed_in(fix, thread=""):
    """For a case that must fail on the releases before `fix`, and pass from it on."""
    where = f"https://github.com/ray-project/ray/{thread}" if thread else ""
    reason = where or ("fixed in Ray {}.{}".format(*fix) if fix[0] < math.inf else "not reported")
    return pytest.mark.xfail(release() < fix, reason=reason, raises=AssertionError, strict=True)


def broken_since(first, fix):
    """For a case that must fail on the releases from `first` on, until `fix`."""
    reason = "broken in Ray {}.{}".format(*first)
    is_broken = first <= release() < fix
    return pytest.mark.xfail(is_broken, reason=reason, raises=AssertionError, strict=True)


def by_version(cluster, v1, v2):
    return v1 if cluster.autoscaler == "v1" else v2


@ray.remote
def _work(seconds):
    time.sleep(seconds)


def submit(count=1, seconds=100 * HOUR_S, *, labels=None, strategy=None, **shape):
    """Tasks that hold a shape, such as `CPU=2, GPU=1`. Without one, each holds a CPU."""
    shape = shape or {"CPU": 1}
    options = {
        "num_cpus": shape.pop("CPU", 0),
        "num_gpus": shape.pop("GPU", 0),
        "memory": shape.pop("memory", None),
        "resources": shape,
        "label_selector": labels,
        "scheduling_strategy": strategy,
    }
    return [_work.options(**options).remote(seconds) for _ in range(count)]


def group(strategy, *cpus, **options):
    """A placement group. A bundle is a number of CPUs, or a shape."""
    bundles = [each if isinstance(each, dict) else {"CPU": each} for each in cpus]
    return placement_group(bundles, strategy=strategy, **options)


def run_until(cluster, time_s):
    cluster.advance(time_s - cluster.now)


def launched(cluster):
    """How many nodes of each pool have been asked for so far."""
    return dict(Counter(event.pool for event in cluster.events("launch_requested")))


def waves(cluster, kind="launch_requested"):
    """How many such events each second has had."""
    return dict(Counter(round(event.time_s) for event in cluster.events(kind)))


def removed(cluster):
    """When Ray ended on each node."""
    return {event.node: round(event.time_s) for event in cluster.events("node_dead")}


def alive(cluster):
    return [node.name for node in cluster.nodes()]


def said(cluster, about=""):
    """What the autoscaler has told the user."""
    return [each.detail for each in cluster.events("autoscaler_said") if about in each.detail]


def swallowed(cluster):
    return {event.detail for event in cluster.events("autoscaler_error")}


def writes(cluster):
    """The second and the changes of each patch that the RayCluster's groups were given."""
    view = cluster.kubernetes()
    names = [each["groupName"] for each in view.ray_cluster["spec"]["workerGroupSpecs"]]
    found = []
    for write in (each for each in view.writes if each.path.startswith("rayclusters")):
        changes = {}
        for operation in write.body if write.status == 200 else ():
            *_, index, key = operation["path"].split("/")
            if key == "replicas":
                changes[f"{names[int(index)]}.replicas"] = operation["value"]
            else:
                changes[f"{names[int(index)]}.delete"] = sorted(
                    operation["value"]["workersToDelete"]
                )
        found += [(round(write.time_s), changes)] if changes else []
    return found


def section(cluster, heading, verbose=False):
    """The lines of `ray status` under a heading."""
    text = cluster.status(verbose).text
    found = re.search(rf"^{heading}:\n((?: .*\n?)*)", text, re.MULTILINE)
    return [line.strip() for line in found[1].splitlines()] if found else None


def metric(cluster, name, **labels):
    return cluster.metric(f"autoscaler_{name}", **labels)

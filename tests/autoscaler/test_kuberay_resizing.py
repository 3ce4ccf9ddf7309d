"""v2 grows a pod in place before it adds one."""

import json

import pytest
import ray
from ray.autoscaler.sdk import request_resources

from fakecluster import faults

from .manifests import SMALL, may_grow
from .support import GIB, group, launched, launched_by, removed, since, submit

pytestmark = [launched_by("v2"), since(2, 56)]


@pytest.fixture
def start(kuberay):
    """One pod of 1 CPU and 1 GiB, which may grow to 4 and 4, in a group of at most three."""

    def start(settings=None, annotations=None, **fields):
        entry = {**SMALL, "minReplicas": 1, "maxReplicas": 3, **fields}
        return kuberay(settings, annotations=annotations or may_grow("small"), small=entry)

    return start


def sizes(cluster):
    """The CPUs of each worker's container, and of Ray's node in it."""
    in_ray = {node.name: node.resources["CPU"] for node in cluster.nodes()}
    return {pod.name: (pod.cpus, in_ray.get(pod.name)) for pod in cluster.kubernetes().pods[1:]}


def resizes(cluster):
    """The second of each resize that was asked for, and the CPU limit or request that it named."""
    asked = (write for write in cluster.kubernetes().writes if write.path.endswith("/resize"))
    return [(round(write.time_s), write.body[0]["value"]) for write in asked]


def noted(cluster):
    return json.loads(cluster.kubernetes().pod("small-1").annotations["ray.io/ippr-status"])


def test_a_pod_grows_straight_to_both_maxima_and_ray_follows_a_round_later(start):
    cluster = start()
    submit(CPU=2)
    cluster.advance(6)
    assert sizes(cluster) == {"small-1": (4, 1)}
    cluster.advance(5)
    [node] = cluster.nodes()
    assert (node.resources["memory"], node.available["CPU"]) == (4 * GIB, 2)
    assert (resizes(cluster), noted(cluster)["resizing-at"]) == ([(5, 4)], None)


def test_a_pod_grows_for_memory_alone(start):
    cluster = start(annotations=may_grow("small", cpus=1))
    ray.get(submit(seconds=0, CPU=1, memory=3 * GIB), timeout=15)
    assert cluster.kubernetes().pod("small-1").memory == 4 * GIB


def test_a_pod_grows_for_cpus_alone(start):
    cluster = start(annotations=may_grow("small", memory="1Gi"))
    ray.get(submit(seconds=0, CPU=3), timeout=15)
    assert launched(cluster) == {"small": 1}


def test_work_that_fits_as_things_are_resizes_nothing(start):
    cluster = start(minReplicas=2)
    submit(2)
    cluster.advance(30)
    assert resizes(cluster) == []


def test_only_as_many_pods_grow_as_the_work_needs(start):
    cluster = start(minReplicas=3)
    submit(CPU=3)
    cluster.advance(30)
    assert sorted(sizes(cluster).values()) == [(1, 1), (1, 1), (4, 4)]


def test_what_is_in_use_still_counts_once_a_pod_has_grown(start):
    cluster = start()
    submit(5)
    cluster.advance(30)
    assert sizes(cluster) == {"small-1": (4, 4), "small-2": (1, 1)}


def test_new_pods_are_counted_at_their_maxima_and_grow_once_they_run(start):
    cluster = start({"boot_s": 20}, minReplicas=0)
    submit(8)
    cluster.advance(50)
    assert sizes(cluster) == {"small-1": (4, 4), "small-2": (4, 4)}


def test_a_new_pod_is_counted_at_its_maximum_of_memory(start):
    cluster = start(minReplicas=0)
    ray.get(submit(seconds=0, CPU=1, memory=4 * GIB), timeout=30)
    assert launched(cluster) == {"small": 1}


def test_work_beyond_the_maxima_gets_nothing(start):
    cluster = start()
    submit(CPU=5)
    submit(CPU=1, memory=5 * GIB)
    cluster.advance(30)
    assert sizes(cluster) == {"small-1": (1, 1)}


def test_a_group_that_the_annotation_leaves_out_keeps_its_size(kuberay):
    cluster = kuberay(annotations=may_grow("large"), small={**SMALL, "replicas": 1}, large=SMALL)
    submit(CPU=2)
    cluster.advance(30)
    assert sizes(cluster) == {"small-1": (1, 1), "large-1": (4, 4)}


def test_the_head_may_grow(kuberay):
    cluster = kuberay(annotations=may_grow("headgroup"), head=SMALL, small=SMALL)
    ray.get(submit(seconds=0, CPU=3), timeout=15)
    assert (cluster.head.resources["CPU"], launched(cluster)) == (4, {})


@pytest.mark.parametrize(
    "ask", [lambda: group("STRICT_PACK", 2, 2), lambda: request_resources(num_cpus=4)]
)
def test_a_pod_grows_for_a_group_and_for_a_request(start, ask):
    cluster = start()
    _kept = ask()
    cluster.advance(20)
    assert sizes(cluster) == {"small-1": (4, 4)}


@pytest.mark.parametrize(
    ("limits", "patched"),
    [
        ({"cpu": 2, "memory": "2Gi"}, {"limits": [4, 4 * GIB], "requests": [3, 3 * GIB]}),
        ({}, {"requests": [4, 4 * GIB]}),
    ],
    ids=["gap", "no_limit"],
)
def test_a_resize_keeps_the_gap_between_limit_and_request(start, limits, patched):
    cluster = start(limits=limits)
    submit(CPU=3)
    cluster.advance(6)
    values = {}
    for operation in cluster.kubernetes().writes[0].body:
        values.setdefault(operation["path"].split("/")[-2], []).append(operation["value"])
    assert values == patched


def test_a_grown_pod_never_shrinks_and_leaves_when_idle(start):
    cluster = start(minReplicas=0, replicas=1)
    submit(seconds=20, CPU=3)
    cluster.advance(120)
    assert (resizes(cluster), removed(cluster)) == ([(5, 4)], {"small-1": 95})


def test_a_resize_under_way_counts_at_its_target(start):
    cluster = start()
    with cluster.inject(faults.StuckResize()):
        submit(CPU=3)
        cluster.advance(40)
    cluster.advance(10)
    assert (sizes(cluster), resizes(cluster)) == ({"small-1": (4, 4)}, [(5, 4)])


@pytest.mark.parametrize("fault", [faults.DeferredResize, faults.InfeasibleResize])
def test_a_pod_grows_as_far_as_its_machine_has_room(start, fault):
    cluster = start(maxReplicas=1)
    cluster.inject(fault(cpus=2.5))
    submit(CPU=2)
    cluster.advance(40)
    assert (resizes(cluster), sizes(cluster)) == ([(5, 4), (10, 2.5)], {"small-1": (2.5, 2.5)})


def test_the_room_on_a_machine_is_for_requests_so_the_limit_may_be_higher(start):
    cluster = start(maxReplicas=1, limits={"cpu": 2, "memory": "2Gi"})
    cluster.inject(faults.DeferredResize(cpus=2, memory=2 * GIB))
    submit(CPU=3)
    cluster.advance(40)
    pod = cluster.kubernetes().pod("small-1")
    assert (pod.cpus, pod.memory, pod.resize) == (3, 3 * GIB, "")


@pytest.mark.parametrize(("with_error", "undone_s"), [(False, 70), (True, 10)])
def test_a_failed_resize_is_undone_and_the_work_gets_another_pod(start, with_error, undone_s):
    cluster = start()
    submit()
    with cluster.inject(faults.StuckResize(with_error=with_error)):
        submit(CPU=3)
        cluster.advance(undone_s + 1)
    cluster.advance(30)
    assert resizes(cluster)[:2] == [(5, 4), (undone_s, 1)]
    assert sizes(cluster) == {"small-1": (1, 1), "small-2": (4, 4)}
    assert noted(cluster)["last-failed-at"] is not None


def test_a_resize_that_ended_in_time_is_not_undone_by_a_late_look(start):
    cluster = start()
    submit(CPU=3)
    cluster.advance(6)
    cluster.inject(faults.AutoscalerRestart(down_s=100))
    cluster.advance(120)
    assert (sizes(cluster), resizes(cluster)) == ({"small-1": (4, 4)}, [(5, 4)])
    assert noted(cluster)["last-failed-at"] is None

"""What the autoscaler is told of waiting work, and what it is not."""

import pytest
import ray
from ray.util import placement_group, remove_placement_group

from .support import demands, eventually, reported, run

SYSTEM_CONFIG = {
    "max_resource_shapes_per_load_report": 3,
    "max_placement_group_load_report_size": 2,
}
pytestmark = pytest.mark.usefixtures("cluster")
HEAD = "node:__internal_head__"


@pytest.fixture
def refs():
    refs = []
    yield refs
    for ref in refs:
        ray.cancel(ref, force=True)
    eventually(demands, [])


def test_a_raylet_reports_only_so_many_shapes(refs):
    refs += [run.options(num_cpus=cpus).remote(int) for cpus in range(1, 6)]
    eventually(lambda: [count for _, count in demands()], [1, 1, 1])


def test_each_function_counts_as_a_shape_of_its_own(refs):
    refs += [ray.remote(lambda n=n: n).remote() for n in range(5)]
    eventually(demands, [([("CPU", 1)], 3)])


def test_what_no_live_node_could_hold_is_reported_last(refs, gate):
    refs.append(run.options(num_cpus=0, resources={HEAD: 1}).remote(gate.wait))
    gate.expect(1)
    refs.append(run.options(num_cpus=0, resources={"rare": 1}).remote(int))
    eventually(demands, [([("rare", 1)], 1)])
    shares = (0.25, 0.5, 0.75)
    refs += [run.options(num_cpus=0, resources={HEAD: share}).remote(int) for share in shares]
    eventually(demands, [([(HEAD, share)], 1) for share in shares])


def test_only_so_many_pending_groups_are_reported():
    groups = [placement_group([{"CPU": 1}]) for _ in range(4)]
    eventually(lambda: len(reported().pending_gang_resource_requests), 2)
    for group in groups:
        remove_placement_group(group)


def test_fallback_selectors_are_reported_in_order(refs):
    def zones():
        return [
            [list(each.label_constraints[0].label_values) for each in entry.request.label_selectors]
            for entry in reported().pending_resource_requests
        ]

    fallbacks = [{"label_selector": {"zone": zone}} for zone in "cb"]
    refs.append(run.options(label_selector={"zone": "a"}, fallback_strategy=fallbacks).remote(int))
    eventually(zones, [[["a"], ["c"], ["b"]]])

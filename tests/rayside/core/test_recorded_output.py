"""Our status text, metrics and GCS state against those recorded from real Ray 2.61."""

import re
import subprocess
import time

import pytest
import ray
from google.protobuf import text_format

from fakecluster.plugin.settings import backend_for

pytestmark = pytest.mark.shared
POOLS = {
    "cpu": {
        "resources": {"CPU": 2, "disk": 10},
        "labels": {"tier": "cheap"},
        "min_workers": 1,
        "max_workers": 2,
    },
    "gpu": {"resources": {"CPU": 1, "GPU": 1}, "max_workers": 1},
}
# Ids, addresses, times and the recording machine's memory differ from run to run.
VARYING = [
    (r"node_f{40}\w+", "ray.head.default"),
    (r"[0-9a-f]{36,}|\b(head|[cg]pu-\d+)\b(?!\.)", "ID"),
    (r"127\.\d+\.\d+\.\d+", "ID"),
    (r"-{9,}", ""),  # as long as the time above it
    (r"(GCS request|Node Provider non_terminated_nodes) time.*", ""),  # Ray omits a time of zero
    (r"[\d.]+GiB", "SIZE"),
    (r"(Autoscaler status|Idle): \d.*", r"\1"),
    (r"\{'GPU': 1.0, 'CPU': 1.0\}", "{'CPU': 1.0, 'GPU': 1.0}"),
]


def steady(text):
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text)
    return text


def lines(text):
    return sorted(filter(None, steady(text).splitlines()))


def series(metrics):
    from prometheus_client.parser import text_string_to_metric_families

    found = {}
    for family in text_string_to_metric_families(metrics):
        for name, labels, value, *_ in family.samples:
            labels.pop("SessionName", None)
            if name.startswith("autoscaler_") and not name.endswith("_created"):
                key = steady(f"{name} {sorted(labels.items())}")
                found[key] = None if re.search("_time|memory", key) else value
    return found


def gcs_facts(state):
    def amounts(resources):
        return sorted((steady(k), v) for k, v in resources.items() if "memory" not in k)

    def node(row):
        labels = sorted(map(steady, [*row.labels, *row.dynamic_labels]))
        resources = amounts(row.total_resources), amounts(row.available_resources)
        return row.status, resources, labels, sorted(map(steady, row.node_activity))

    def requests(entries):
        return sorted(
            (amounts(e.request.resources_bundle), len(e.request.label_selectors), e.count)
            for e in entries
        )

    return (
        sorted(map(node, state.node_states)),
        requests(state.pending_resource_requests),
        [steady(str(gang)) for gang in state.pending_gang_resource_requests],
        [requests(each.resource_requests) for each in state.cluster_resource_constraints],
    )


def make_busy():
    """The state that the recordings describe. The result keeps it alive."""
    from ray.autoscaler.sdk import request_resources

    actor, task = ray.remote(type("Holder", (), {})), ray.remote(lambda: time.sleep(10_000))
    group = ray.util.placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD")
    ray.get(group.ready())
    on_gpu = actor.options(num_cpus=1, num_gpus=1)
    held = [
        on_gpu.remote(),
        actor.options(num_cpus=1, placement_group=group, placement_group_bundle_index=0).remote(),
    ]
    ray.get([each.__ray_ready__.remote() for each in held])
    request_resources(num_cpus=5, bundles=[{"GPU": 1}])
    held += [task.options(num_cpus=cpus).remote() for cpus in (1, 1, 1, 1, 1, 16)]
    return held, on_gpu.remote(), ray.util.placement_group([{"CPU": 2}] * 2)


@pytest.mark.parametrize("state", ["idle", "busy"])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_reports_match_the_recordings(shared, pytestconfig, version, state):
    if not ray.__version__.startswith("2.61."):
        pytest.skip("the recordings are of Ray 2.61")

    def recorded(name):
        return (shared / "conformance/recorded" / version / state / f"{name}.txt").read_text()

    with backend_for(pytestconfig) as backend:
        from ray.autoscaler.v2.sdk import get_cluster_resource_state
        from ray.cluster_utils import AutoscalingCluster

        is_v2 = version == "v2"
        AutoscalingCluster({"CPU": 0}, POOLS, autoscaler_v2=is_v2, idle_timeout_minutes=60).start()
        address = ray.init("auto").address_info["gcs_address"]
        time.sleep(10)
        _held = state == "busy" and make_busy()
        time.sleep(10)

        for name, command in (("status", "ray status"), ("status_v", "ray status -v")):
            assert lines(subprocess.getoutput(command)) == lines(recorded(name))
        assert series(backend.current().metrics_text()) == series(recorded("metrics"))
        if is_v2:
            ours = get_cluster_resource_state(ray._raylet.GcsClient(address))
            theirs = text_format.Parse(recorded("cluster_resource_state"), type(ours)())
            assert gcs_facts(ours) == gcs_facts(theirs)

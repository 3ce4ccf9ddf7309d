"""Each section of `ray status`, to the letter."""

import re
import time

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import ClusterStatusFormatter
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from fakecluster import Pool, faults

from .support import GIB, HEAD, by_version, group, on_both, on_v1, on_v2, run_until, section, submit

CPU = Pool("cpu", cpus=4, memory="8GiB", resources={"object_store_memory": 2 * GIB})
pytestmark = on_both(CPU, upscaling_speed=100)


def usage(cluster, resource, verbose=False):
    return [line for line in section(cluster, "Total Usage", verbose) if f" {resource}" in line]


def node_report(cluster, pool):
    """The lines that `ray status -v` has on the one node of a pool."""
    [report] = re.findall(
        rf"^Node: .* \({pool}\)\n(?: .*\n?)*", cluster.status(verbose=True).text, re.M
    )
    return [line.strip() for line in report.splitlines()]


def test_an_empty_cluster_says_so_in_every_section(fake_cluster):
    fake_cluster.advance(10)
    headings = [
        "Active",
        "Idle",
        "Pending",
        "Recent failures",
        "From request_resources",
        "Pending Demands",
    ]
    nodes = by_version(
        fake_cluster, v1=[[f"1 {HEAD}"], None], v2=[["(no active nodes)"], [f"1 {HEAD}"]]
    )
    others = [["(no pending nodes)"], ["(no failures)"], ["(none)"], ["(no resource demands)"]]
    assert [section(fake_cluster, heading) for heading in headings] == nodes + others


def test_the_header_has_the_time_and_the_rules_are_as_long_as_it(fake_cluster):
    fake_cluster.advance(10)
    header, title, rule = fake_cluster.status().text.splitlines()[:3]
    assert (
        re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:10(\.\d+)?", "TIME", header)
        == "======== Autoscaler status: TIME ========"
    )
    assert (title, rule) == ("Node status", "-" * len(header))


@on_both(Pool("a"), Pool("b", cpus=0, gpus=1, min_workers=3), head_resources={"disk": 1})
def test_nodes_are_counted_by_pool(fake_cluster):
    submit(2)
    submit(GPU=1)
    submit(disk=1)
    fake_cluster.advance(20)
    active = ["2 a", by_version(fake_cluster, v1="3 b", v2="1 b"), f"1 {HEAD}"]
    assert sorted(section(fake_cluster, "Active")) == sorted(active)
    assert section(fake_cluster, "Idle") == by_version(fake_cluster, v1=None, v2=["2 b"])


@on_v2(head_resources={"CPU": 1})
def test_a_cluster_whose_nodes_all_work_has_no_idle_ones(fake_cluster):
    submit()
    fake_cluster.advance(10)
    assert section(fake_cluster, "Idle") == ["(no idle nodes)"]


@on_v1(Pool("cpu", boot_s=60))
def test_a_booting_node_is_pending_under_its_address(fake_cluster):
    submit(2)
    fake_cluster.advance(12)
    assert section(fake_cluster, "Pending") == [
        "127.1.0.1: cpu, uninitialized",
        "127.1.0.2: cpu, uninitialized",
    ]


@on_v2(Pool("cpu", boot_s=60))
def test_a_launch_is_pending_as_a_request_and_then_as_instances(fake_cluster):
    submit(2)
    fake_cluster.advance(7)
    assert fake_cluster.status().pending_nodes == {"cpu": 2}
    assert section(fake_cluster, "Pending") == ["cpu, 1 launching"]  # it counts requests
    fake_cluster.advance(5)
    assert [line.partition(": ")[2] for line in section(fake_cluster, "Pending")] == ["cpu,"] * 2


@on_both(Pool("a"), Pool("b", cpus=0, gpus=1))
def test_failed_launches_are_listed_with_their_time_the_newest_first(fake_cluster):
    for pool, shape in (("a", {"CPU": 1}), ("b", {"GPU": 1})):
        with fake_cluster.inject(faults.Stockout(pool, reason="NoSpotLeft")):
            [ref] = submit(**shape)
            fake_cluster.advance(7)
            ray.cancel(ref)
    fake_cluster.advance(7)
    cause = by_version(fake_cluster, v1="NoSpotLeft", v2="LaunchFailed")
    lines = [re.sub(r"\d\d:\d\d:", "", line) for line in section(fake_cluster, "Recent failures")]
    assert lines == [f"b: {cause} (latest_attempt: 10)", f"a: {cause} (latest_attempt: 05)"]
    details = [
        line.partition(") -")[1] for line in section(fake_cluster, "Recent failures", verbose=True)
    ]
    assert details == [") -"] * 2


@on_v1(update_interval_s=100)
def test_a_failed_launch_is_forgotten_after_half_an_hour(fake_cluster):
    fake_cluster.inject(faults.Stockout())
    [ref] = submit()
    fake_cluster.advance(150)
    ray.cancel(ref)
    counts = []
    for time_s in (1850, 2050):
        run_until(fake_cluster, time_s)
        counts.append(fake_cluster.status().text.count("InsufficientInstanceCapacity"))
    assert counts == [1, 0]


@on_v2()
def test_a_dead_node_is_a_recent_failure_and_adds_nothing_to_the_totals(fake_cluster):
    submit(2, seconds=1, CPU=4)
    fake_cluster.inject(faults.Crash("cpu-1"), after_s=12)
    fake_cluster.advance(20)
    assert section(fake_cluster, "Recent failures") == ["cpu: NodeTerminated (instance_id: cpu-1)"]
    assert usage(fake_cluster, "CPU") == ["0.0/4.0 CPU"]


def test_usage_is_summed_over_the_nodes(fake_cluster):
    submit(CPU=4)
    submit(CPU=1.5, memory=3 * GIB)
    fake_cluster.advance(20)
    assert usage(fake_cluster, "CPU") == ["5.5/8.0 CPU"]
    assert usage(fake_cluster, "memory") == ["3.00GiB/32.00GiB memory"]  # 16 GiB are the head's


def test_usage_tells_what_groups_have_reserved_from_what_is_used(fake_cluster):
    held = group("PACK", {"CPU": 3, "memory": 2 * GIB})
    submit(CPU=1, memory=GIB // 2, strategy=PlacementGroupSchedulingStrategy(held))
    fake_cluster.advance(20)
    assert usage(fake_cluster, "CPU") == [
        "1.0/4.0 CPU (1.0 used of 3.0 reserved in placement groups)"
    ]
    assert usage(fake_cluster, "memory") == [
        "512.00MiB/24.00GiB memory (512.00MiB used of 2.00GiB reserved in placement groups)"
    ]


@on_both(Pool("gpu", gpus=1, resources={"accelerator_type:T4": 1}, min_workers=1))
def test_accelerator_types_are_listed_only_in_the_verbose_status(fake_cluster):
    fake_cluster.advance(10)
    assert usage(fake_cluster, "accelerator_type") == []
    assert usage(fake_cluster, "accelerator_type", verbose=True) == ["0.0/1.0 accelerator_type:T4"]


def test_waiting_work_is_counted_by_shape(fake_cluster):
    submit(3, CPU=8)
    submit(2, CPU=1, GPU=1)
    fake_cluster.advance(10)
    assert sorted(section(fake_cluster, "Pending Demands")) == [
        "{'CPU': 1.0, 'GPU': 1.0}: 2+ pending tasks/actors",
        "{'CPU': 8.0}: 3+ pending tasks/actors",
    ]


def test_waiting_groups_are_counted_by_strategy_with_their_bundles(fake_cluster):
    for strategy in ("PACK", "PACK", "STRICT_SPREAD"):
        group(strategy, 8, 8, 8)
    fake_cluster.advance(10)
    assert sorted(section(fake_cluster, "Pending Demands")) == [
        "{'CPU': 8.0} * 3 (PACK): 2+ pending placement groups",
        "{'CPU': 8.0} * 3 (STRICT_SPREAD): 1+ pending placement groups",
    ]


def test_the_verbose_status_has_each_nodes_usage(fake_cluster):
    submit(CPU=3, memory=GIB)
    fake_cluster.advance(20)
    [node] = fake_cluster.nodes()
    used = ["Usage:", "3.0/4.0 CPU", "1.00GiB/8.00GiB memory", "0B/2.00GiB object_store_memory"]
    report = node_report(fake_cluster, "cpu")
    if fake_cluster.autoscaler == "v1":
        assert report == [f"Node: {node.ip} (cpu)", *used]
    else:
        assert report[:7] == ["Node: cpu-1 (cpu)", f"Id: {node.id}", *used, "Activity:"]
        assert "Resource: CPU currently in use." in report[7:]
    assert "Node: " not in fake_cluster.status().text


@on_v2()
def test_the_verbose_status_says_for_how_long_a_node_has_been_idle(fake_cluster):
    submit(seconds=2)
    run_until(fake_cluster, 20)
    report = node_report(fake_cluster, "cpu")
    assert round(int(report[2].removeprefix("Idle: ").removesuffix(" ms")), -2) == 13_000
    assert report[-2:] == ["Activity:", "(no activity)"]


@on_v1()
def test_a_round_takes_no_virtual_time_by_its_own_account(fake_cluster):
    fake_cluster.advance(10)
    assert fake_cluster.status(verbose=True).text.splitlines()[1:3] == ["", "Node status"]
    assert fake_cluster.metric("autoscaler_update_time_seconds_sum") == 0


@on_v2()
def test_the_verbose_header_says_how_long_the_gcs_took(fake_cluster):
    text = ClusterStatusFormatter.format(get_cluster_status(fake_cluster.address), verbose=True)
    assert text.splitlines()[1:4] == ["GCS request time: 0.001000s", "", "Node status"]


@on_v2()
def test_the_status_api_says_when_a_launch_was_asked_for_and_when_it_failed(fake_cluster):
    started_s = round(time.time())
    fake_cluster.inject(faults.Stockout())
    submit()
    fake_cluster.advance(12)
    status = get_cluster_status(fake_cluster.address)
    [failed], [pending] = status.failed_launches, status.pending_launches
    stamps = failed.request_ts_s, failed.failed_ts_s, pending.request_ts_s
    assert [stamp - started_s for stamp in stamps] == [5, 10, 10]

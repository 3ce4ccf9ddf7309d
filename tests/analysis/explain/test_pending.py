import json

import pytest
import ray
from ray.autoscaler.sdk import request_resources
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import (
    In,
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from fakecluster import FakeCluster, Pool, faults
from fakecluster.rayside.versions import takes_requests

BOTH = ["v1", "v2"]


@ray.remote
def work():
    import time

    time.sleep(10_000)


def only_demand(cluster):
    [demand] = cluster.explain().pending
    return demand


@pytest.mark.fakecluster(
    [
        Pool("gpu", gpus=4, max_workers=1, resources={"accelerator": 1}),
        Pool("cpu", cpus=2, max_workers=1, labels={"zone": "europe"}),
    ],
    autoscaler=BOTH,
)
def test_four_pending_tasks_get_four_causes(fake_cluster):
    refs = [work.options(num_cpus=2).remote()]
    fake_cluster.advance(30)
    refs += [
        work.options(num_gpus=8).remote(),
        work.options(resources={"acelerator": 1}).remote(),
        work.options(label_selector={"zone": "eurpe"}).remote(),
        work.options(num_cpus=2).remote(),
    ]
    fake_cluster.advance(60)

    explanation = fake_cluster.explain()
    codes = [demand.cause.code for demand in explanation.pending]
    assert codes == ["too_small", "unknown_resource", "unknown_label", "pool_max"]
    text = str(explanation)
    assert '"gpu": it has 4 GPU, 4 short' in text
    assert 'no pool has the resource "acelerator"; did you mean "accelerator"?' in text
    assert 'zone=eurpe, only europe; did you mean "europe"?' in text
    assert 'pool "cpu" is at max_workers=1' in text
    assert explanation.pending[0].pools["cpu"].code == "missing_resource"
    assert json.loads(json.dumps(explanation.as_dict())) == explanation.as_dict()


@pytest.mark.fakecluster([Pool("cpu", labels={"zone": "a"})])
def test_a_misspelt_label_key_gets_the_nearest_spelling(fake_cluster):
    work.options(label_selector={"zoen": "a"}).remote()
    assert 'label "zoen"; did you mean "zone"?' in only_demand(fake_cluster).cause.text


@pytest.mark.fakecluster([Pool("cpu")], max_workers=2, autoscaler=BOTH)
def test_the_clusters_maximum_is_told_from_the_pools(fake_cluster):
    [work.remote() for _ in range(5)]
    fake_cluster.advance(60)
    demand = only_demand(fake_cluster)
    assert (demand.count, demand.cause.code) == (3, "cluster_max")


@pytest.mark.fakecluster([Pool("cpu", boot_s=100)], autoscaler=BOTH)
def test_work_waits_for_a_tick_and_then_for_the_boot(fake_cluster):
    work.remote()
    assert only_demand(fake_cluster).cause.code == "not_launched"
    fake_cluster.advance(45)
    assert only_demand(fake_cluster).cause.text == "cpu-1 is booting, 60 s to go"


@pytest.mark.fakecluster([Pool("cpu", boot_s=500, max_workers=50)], autoscaler=BOTH)
def test_launch_throttling_is_named(fake_cluster):
    [work.remote() for _ in range(40)]
    fake_cluster.advance(20)
    cause = only_demand(fake_cluster).cause
    assert cause.code == "throttled"
    assert "are booting" in cause.text


@pytest.mark.fakecluster([Pool("a"), Pool("b")])
def test_a_failing_pool_and_the_equal_one_that_is_never_tried_are_both_named(fake_cluster):
    with fake_cluster.inject(faults.Stockout()):
        work.remote()
        fake_cluster.advance(60)
        [chosen] = {event.pool for event in fake_cluster.events("launch_failed")}
        demand = only_demand(fake_cluster)
    [other] = {"a", "b"} - {chosen}
    assert demand.cause.code == "launch_failed"
    assert "InsufficientInstanceCapacity" in demand.cause.text
    assert f'has not tried "{other}"' in demand.cause.text


@pytest.mark.fakecluster([Pool("cpu")], autoscaler=BOTH)
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (faults.LostLaunch(), "launch_lost"),
        (faults.NeverJoins(), "never_joined"),
        (faults.Quota("cpu", 0), "launch_failed"),
        (faults.AutoscalerRestart(down_s=500), "autoscaler_down"),
        (faults.StaleReports(500), "stale_reports"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_that_holds_work_up_is_named(fake_cluster, fault, code):
    fake_cluster.inject(fault)
    fake_cluster.advance(1)
    work.remote()
    fake_cluster.advance(100)
    assert only_demand(fake_cluster).cause.code == code


@pytest.mark.fakecluster(
    [Pool("plain", min_workers=1), Pool("tagged", labels={"disk": "ssd"})], autoscaler="v1"
)
def test_a_selector_that_v1_ignores_is_named(fake_cluster):
    fake_cluster.advance(10)
    work.options(label_selector={"disk": "ssd"}).remote()
    fake_cluster.advance(60)
    assert only_demand(fake_cluster).cause.code == "selector_ignored"


@pytest.mark.fakecluster([Pool("cpu", cpus=4, max_workers=2)], autoscaler=BOTH)
@pytest.mark.parametrize(
    ("strategy", "cpus", "code", "words"),
    [
        ("STRICT_SPREAD", 1, "cannot_spread", "only 2 of its 3 bundles"),
        ("STRICT_PACK", 2, "too_small", "it has 4 CPU, 2 short"),
        ("PACK", 3, "group_too_large", 'max_workers=2 of pool "cpu"'),
    ],
)
def test_a_group_that_cannot_be_placed_says_why(fake_cluster, strategy, cpus, code, words):
    group = placement_group([{"CPU": cpus}] * 3, strategy, name="gang")
    work.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group)).remote()
    fake_cluster.advance(60)
    gang, task = fake_cluster.explain().pending
    assert (gang.names, gang.cause.code) == (("gang",), code)
    assert words in gang.cause.text
    assert "could add a node" not in str(fake_cluster.explain())
    assert task.cause.text == "placement group gang is not placed"


@pytest.mark.fakecluster([Pool("cpu", cpus=2, min_workers=1)])
def test_work_tied_to_a_full_bundle_or_node_is_not_blamed_on_the_pools(fake_cluster):
    group = placement_group([{"CPU": 2}])
    fake_cluster.advance(10)
    pinned = NodeAffinitySchedulingStrategy(fake_cluster.nodes()[0].id, soft=False)
    for strategy in [PlacementGroupSchedulingStrategy(group)] * 3 + [pinned]:
        work.options(scheduling_strategy=strategy).remote()
    fake_cluster.advance(10)
    codes = {demand.cause.code for demand in fake_cluster.explain().pending}
    assert codes == {"bundle_full", "node_affinity"}


@pytest.mark.fakecluster([Pool("cpu", max_workers=4)], autoscaler=BOTH)
def test_a_request_beyond_the_maximum_is_named(fake_cluster):
    if not takes_requests(fake_cluster.autoscaler):
        pytest.skip("v1 fails on every request before Ray 2.54")
    request_resources(num_cpus=5)
    fake_cluster.advance(60)
    cause = only_demand(fake_cluster).cause
    if fake_cluster.autoscaler == "v1":
        assert cause.code == "pool_max"
    else:
        assert cause.code == "request_too_large"
        assert "only 4 of its 5 bundles fit within max_workers=4" in cause.text


@pytest.mark.fakecluster([Pool("cpu")], autoscaler=BOTH)
def test_memory_that_no_pool_states_is_named(fake_cluster):
    work.options(memory=2**30).remote()
    fake_cluster.advance(60)
    assert only_demand(fake_cluster).cause.code == "memory_unknown"


@pytest.mark.fakecluster([Pool("cpu", min_workers=1)], autoscaler=None)
def test_a_fixed_cluster_says_that_nothing_will_be_launched(fake_cluster):
    [work.remote() for _ in range(2)]
    assert only_demand(fake_cluster).cause.code == "no_autoscaler"


@pytest.mark.fakecluster([], head_resources={"CPU": 1})
def test_work_that_only_the_busy_head_can_run_says_so(fake_cluster):
    [work.remote() for _ in range(2)]
    assert only_demand(fake_cluster).cause.text == "only head can hold it, and has no room now"


@pytest.mark.fakecluster([Pool("cpu")])
def test_a_name_cannot_steer_the_terminal(fake_cluster):
    work.options(resources={"a\x1b[2J": 1}).remote()
    assert "a\\u001b[2J" in str(fake_cluster.explain())
    assert "\x1b" not in str(fake_cluster.explain())


@ray.remote(num_cpus=0)
class Server:
    pass


@pytest.mark.fakecluster([Pool("gpu", gpus=2, min_workers=1)], autoscaler=BOTH)
def test_free_shares_of_several_gpus_are_named(fake_cluster):
    servers = [Server.options(num_gpus=0.6).remote() for _ in range(3)]
    fake_cluster.advance(60)
    assert only_demand(fake_cluster).cause.code == "fragmented"
    del servers


@pytest.mark.fakecluster([Pool("cpu", cpus=2, gpus=1, min_workers=2)], autoscaler=BOTH)
def test_a_group_that_the_gcs_packs_badly_is_named(fake_cluster):
    work.remote()
    fake_cluster.advance(20)
    placement_group([{"CPU": 1, "GPU": 1}, {"CPU": 2}], "STRICT_SPREAD")
    fake_cluster.advance(60)
    assert only_demand(fake_cluster).cause.code == "greedy_placement"


@pytest.mark.fakecluster([Pool("cpu", min_workers=1), Pool("ssd", labels={"disk": "ssd"})])
def test_a_label_strategy_that_the_autoscaler_never_sees_is_named(fake_cluster):
    fake_cluster.advance(10)
    work.options(scheduling_strategy=NodeLabelSchedulingStrategy({"disk": In("ssd")})).remote()
    fake_cluster.advance(60)
    assert only_demand(fake_cluster).cause.code == "selector_ignored"


@pytest.mark.fakecluster([], autoscaler=None, head_resources={"CPU": 1})
def test_the_cap_on_blocked_workers_is_named(fake_cluster):
    parent = ray.remote(lambda wrapped: ray.get(wrapped))
    child = work.options(num_cpus=0).remote()
    refs = [parent.remote([child]) for _ in range(5)]
    fake_cluster.advance(2)
    demand = only_demand(fake_cluster)
    assert (demand.cause.code, demand.count) == ("worker_cap", len(refs) - 2)
    assert demand.cause.text.startswith("head has as many tasks of this function as CPUs")


@pytest.mark.fakecluster([], autoscaler=None, head_resources={"CPU": 2})
def test_a_function_that_has_had_its_share_is_named(fake_cluster):
    refs = []
    for cpus in (1, 2, 1):
        refs.append(work.options(num_cpus=cpus).remote())
        fake_cluster.advance(1)
    larger, second = fake_cluster.explain().pending
    assert (larger.cause.code, second.cause.code) == ("busy", "fair_share")
    assert second.cause.text.startswith("it is queued at head, where its function runs more")


@pytest.mark.fakecluster([Pool("gpu", cpus=4, gpus=2, min_workers=2)], autoscaler=None)
def test_work_that_waits_on_split_gpus_beside_an_empty_node_is_named(fake_cluster):
    refs = [work.options(num_cpus=0, num_gpus=share).remote() for share in (0.6, 0.6, 0.5)]
    fake_cluster.advance(1)
    cause = only_demand(fake_cluster).cause
    assert (cause.code, ray.wait(refs, timeout=0)[0]) == ("fragmented", [])
    assert cause.text.startswith("Ray chose gpu-1") and cause.text.endswith("gpu-2 has room")


@pytest.mark.fakecluster(
    [Pool("gpu", gpus=1)],
    autoscaler=BOTH,
    system_config={
        "max_resource_shapes_per_load_report": 1,
        "max_placement_group_load_report_size": 1,
    },
)
def test_work_past_the_limits_of_rays_reports_is_named(fake_cluster):
    held = [placement_group([{"GPU": gpus}]) for gpus in (8, 1)]
    held += [work.options(num_gpus=gpus).remote() for gpus in (8, 1)]
    fake_cluster.advance(60)
    causes = [demand.cause for demand in fake_cluster.explain().pending]
    assert [cause.code for cause in causes] == ["too_small", "unreported"] * 2
    assert "at most 1 pending groups" in causes[1].text and "max_resource_shapes" in causes[3].text
    assert fake_cluster.events("launch_requested") == []


def test_a_boot_that_outlasts_the_allocation_timeout_is_named():
    timeout = {"RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": 100}
    with FakeCluster([Pool("slow", boot_s=300)], autoscaler_env=timeout) as cluster:
        _task = ray.remote(lambda: None).remote()
        cluster.advance(20)
        text = cluster.explain().pending[0].cause.text
    assert "takes 300 s, but v2 gives up on a machine at its allocation timeout of 100 s" in text


def test_the_node_that_work_is_pinned_to_is_named_with_what_it_lacks():
    with FakeCluster([Pool("gpu", gpus=1)]) as cluster:
        pin = {f"node:{cluster.head.ip}": 0.01}
        _task = ray.remote(num_cpus=0, num_gpus=1, resources=pin)(lambda: None).remote()
        cluster.advance(10)
        cause = cluster.explain().pending[0].cause
    assert cause.code == "node_affinity"
    assert cause.text == "node:127.0.0.1 ties it to head, which has 0 of the 1 GPU"


def test_the_resource_that_a_group_is_short_of_is_named():
    with FakeCluster([Pool("gpu", cpus=3, gpus=4, max_workers=1)]) as cluster:
        _group = ray.util.placement_group([{"CPU": 1, "GPU": 1}] * 4)
        cluster.advance(20)
        assert cluster.explain().pending[0].cause.text.endswith("; it is short of 1 CPU")

"""Each invariant, broken on purpose in the simulator or in Ray."""

import contextlib
import time

import pytest
import ray
from ray.util.placement_group import placement_group

from fakecluster import Deadlock, FakeCluster, FakeClusterError, InvariantViolation, Pool, faults
from fakecluster.sim.world import packing
from fakecluster.sim.world.resources import Capacity
from fakecluster.sim.world.scheduler import Scheduler

FIXED = {"pools": [Pool("cpu", min_workers=2)], "autoscaler": None}


@ray.remote
def work(seconds=100):
    time.sleep(seconds)


@contextlib.contextmanager
def breaking(rule, at_fault, match="", **settings):
    with pytest.raises(InvariantViolation, match=match or None) as caught:  # noqa: SIM117
        with FakeCluster(**{"pools": [Pool("cpu", max_workers=2)], **settings}) as cluster:
            yield cluster
    assert (caught.value.rule, caught.value.at_fault) == (rule, at_fault)
    assert ("Ray is at fault" in str(caught.value)) == (at_fault == "ray")


@pytest.fixture
def overbooking(monkeypatch):
    for check in ("fits", "seems_to_fit"):
        monkeypatch.setattr(Capacity, check, Capacity.could_hold)


def test_a_task_on_a_full_node_breaks_within_capacity(overbooking):
    with breaking("within_capacity", "simulator", "has 1 CPU, but 2 are held", **FIXED):
        ray.get([work.remote() for _ in range(3)])


def test_a_bundle_on_a_full_node_breaks_within_capacity(monkeypatch):
    monkeypatch.setattr(
        packing, "plan", lambda group, nodes: dict.fromkeys(group.bundles, nodes[1])
    )
    with breaking("within_capacity", "simulator", "after placing a bundle", **FIXED):
        placement_group([{"CPU": 1}] * 2)


def test_a_leak_breaks_conserved(monkeypatch):
    monkeypatch.setattr(Capacity, "give_back_one", lambda *_: None)
    with breaking("conserved", "simulator", "counts 0 CPU as free", **FIXED):
        ray.get(work.remote())


def test_a_leak_at_the_end_of_a_long_run_is_found(monkeypatch):
    with breaking("conserved", "simulator", **FIXED):
        ray.get([work.remote(0) for _ in range(1000)])
        monkeypatch.setattr(Capacity, "give_back_one", lambda *_: None)
        ray.get(work.remote())


@pytest.mark.parametrize(
    ("strategy", "homes", "words"),
    [
        ("PACK", [1], "1 of its 2 bundles"),
        ("STRICT_PACK", [1, 2], "several nodes"),
        ("STRICT_SPREAD", [1, 1], "two bundles on one node"),
    ],
)
def test_a_misplaced_group_breaks_groups_whole(monkeypatch, strategy, homes, words):
    def plan(group, nodes):
        return {bundle: nodes[home] for bundle, home in zip(group.bundles, homes, strict=False)}

    monkeypatch.setattr(packing, "plan", plan)
    with breaking("groups_whole", "simulator", words, **FIXED):
        placement_group([{"CPU": 0.5}] * 2, strategy)


@pytest.mark.parametrize(
    ("max_workers", "words"), [(None, '3 workers in pool "cpu"'), (1, "in a cluster with")]
)
def test_a_launch_too_many_breaks_within_maximum(monkeypatch, max_workers, words):
    with breaking("within_maximum", "ray", words, autoscaler="v1", max_workers=max_workers) as fake:
        from ray.autoscaler._private.autoscaler import StandardAutoscaler

        launch = StandardAutoscaler.launch_new_node
        count = 2 if max_workers else 3
        monkeypatch.setattr(
            StandardAutoscaler,
            "launch_new_node",
            lambda self, _, node_type: launch(self, count, node_type),
        )
        work.remote()
        fake.advance(5)


def test_a_wrong_summary_breaks_status_agrees(monkeypatch):
    with breaking("status_agrees", "ray", "live nodes", autoscaler="v1") as cluster:
        from ray.autoscaler._private.autoscaler import StandardAutoscaler

        summary = StandardAutoscaler.summary

        def without_workers(self):
            result = summary(self)
            result.active_nodes.pop("cpu", None)
            return result

        monkeypatch.setattr(StandardAutoscaler, "summary", without_workers)
        work.remote()
        cluster.advance(60)


def test_a_lying_gcs_breaks_status_agrees_and_ray_is_not_blamed(monkeypatch):
    with breaking("status_agrees", "simulator", "misreports what is pending") as cluster:
        monkeypatch.setattr("fakecluster.rayside.core.reports.demand_shapes", lambda world: {})
        work.remote()
        cluster.advance(60)


@pytest.mark.parametrize(
    ("method", "metric"),
    [("report_instances", "active_nodes"), ("report_resources", "cluster_resources")],
)
def test_a_frozen_gauge_breaks_metrics_agree(monkeypatch, method, metric):
    with breaking("metrics_agree", "ray", metric) as cluster:
        from ray.autoscaler.v2.metrics_reporter import AutoscalerMetricsReporter

        monkeypatch.setattr(AutoscalerMetricsReporter, method, lambda *_: None)
        work.remote()
        cluster.advance(60)


def test_an_autoscaler_that_never_launches_breaks_demand_met(monkeypatch):
    with breaking("demand_met", "ray", "After 300 s, 1 x", autoscaler="v1") as cluster:
        target = "ray.autoscaler._private.autoscaler.StandardAutoscaler.launch_required_nodes"
        monkeypatch.setattr(target, lambda *_: None)
        work.remote()
        cluster.check_liveness(within_s=300)


def test_a_scheduler_that_places_nothing_breaks_demand_met(monkeypatch):
    monkeypatch.setattr(Scheduler, "dispatch", lambda _: None)
    with breaking("demand_met", "simulator", "cpu-1 has room", **FIXED) as cluster:
        work.remote()
        cluster.check_liveness(within_s=60)


def test_an_autoscaler_that_never_terminates_breaks_idle_nodes_leave(monkeypatch):
    with breaking("idle_nodes_leave", "ray", "cpu-1: idle for", autoscaler="v1") as cluster:
        target = "ray.autoscaler._private.autoscaler.StandardAutoscaler.schedule_node_termination"
        monkeypatch.setattr(target, lambda *_: None)
        ray.get(work.remote())
        cluster.check_liveness(within_s=600)


@pytest.mark.fakecluster([Pool("cpu", max_workers=1)], autoscaler=["v1", "v2"])
def test_liveness_waits_for_feasible_work_and_excuses_the_rest(fake_cluster):
    feasible = [work.remote(), work.remote()]
    work.options(num_gpus=1).remote()
    with fake_cluster.inject(faults.Stockout()), pytest.raises(FakeClusterError, match="Heal"):
        fake_cluster.check_liveness()
    fake_cluster.check_liveness()
    assert ray.get(feasible, timeout=0) == [None, None]
    assert fake_cluster.nodes() == []
    assert fake_cluster.now < 700


@pytest.mark.fakecluster([Pool("cpu", min_workers=1)], autoscaler=None)
def test_a_task_may_resume_on_a_cpu_that_it_lent_out(fake_cluster):
    @ray.remote
    def parent():
        ray.wait([work.remote()], timeout=10)
        time.sleep(10)

    parent.remote()
    fake_cluster.advance(15)
    assert str(fake_cluster.explain().nodes[0].causes[0]).startswith("tasks ")


@pytest.mark.fakecluster([Pool("cpu", min_workers=2)], autoscaler=None)
def test_a_group_may_keep_half_its_bundles_while_it_is_rescheduled(fake_cluster):
    group = placement_group([{"CPU": 1}] * 2)
    fake_cluster.inject(faults.Crash("cpu-1"))
    fake_cluster.advance(1)
    assert ray.util.placement_group_table(group)["state"] == "RESCHEDULING"


def test_a_violation_is_not_lost_behind_another_error(overbooking):
    with breaking("within_capacity", "simulator", **FIXED):
        ray.get([work.remote() for _ in range(3)])
        raise Deadlock


def test_the_switch_turns_the_checks_off(overbooking):
    uncapped = {"worker_cap_enabled": False}
    with FakeCluster(**FIXED, system_config=uncapped, invariants=False) as cluster:
        ray.get([work.remote() for _ in range(3)])
        assert cluster.now < 101


SWALLOWING = """
import contextlib, pytest, ray
from fakecluster import Pool
from fakecluster.sim.world.resources import Capacity

@pytest.fixture(autouse=True)
def leak(monkeypatch):
    monkeypatch.setattr(Capacity, "give_back_one", lambda *_: None)

def run():
    with contextlib.suppress(BaseException):
        ray.get(ray.remote(lambda: 0).remote())

def test_plain_ray():
    ray.init(num_cpus=1)
    run()
    ray.shutdown()

@pytest.mark.fakecluster([Pool("cpu", min_workers=1)], autoscaler=None, invariants=False)
def test_switched_off():
    run()
"""


@pytest.mark.parametrize(("options", "failed"), [([], 1), (["--fakecluster-no-invariants"], 0)])
def test_a_violation_fails_a_test_that_swallows_everything(pytester, options, failed):
    pytester.makepyfile(SWALLOWING)
    result = pytester.runpytest_subprocess("--fakecluster", *options)
    result.assert_outcomes(failed=failed, passed=2 - failed)
    assert ("InvariantViolation: conserved" in result.stdout.str()) == bool(failed)

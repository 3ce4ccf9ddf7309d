"""What each fault does to the cluster. tests/autoscaler has how Ray answers."""

import time

import pytest
import ray

from fakecluster import NotSimulated, Pool, UnknownName, faults
from fakecluster.rayside.versions import release

BOTH = ["v1", "v2"]
pytestmark = pytest.mark.fakecluster([Pool("cpu", boot_s=10)], autoscaler=BOTH, idle_timeout_s=30)


@ray.remote
def work(seconds=0):
    time.sleep(seconds)
    return ray.get_runtime_context().get_node_id()


def times(cluster, kind):
    return [round(event.time_s) for event in cluster.events(kind)]


def names(cluster):
    return [node.name for node in cluster.nodes()]


def expect_old_v1_to_keep_the_machine(request, cluster):
    has_bug = cluster.autoscaler == "v1" and release() < (2, 59)
    reason = "v1 takes a dead node in the GCS's list for a live one"
    request.applymarker(pytest.mark.xfail(has_bug, reason=reason, raises=AssertionError))


def test_status_shows_a_stockouts_reason_on_v1_and_only_the_failure_on_v2(fake_cluster):
    fake_cluster.inject(faults.Stockout("cpu", reason="NoSpotLeft"))
    work.remote()
    fake_cluster.advance(20)
    assert "NoSpotLeft" in str(fake_cluster.explain())
    if fake_cluster.autoscaler == "v1":
        assert "cpu: NoSpotLeft" in fake_cluster.status().text
    else:  # NodeProviderAdapter leaves the exception out of the error's text
        assert "cpu: LaunchFailed" in fake_cluster.status().text
        assert "NoSpotLeft" not in fake_cluster.status(verbose=True).text


@pytest.mark.fakecluster([Pool("cpu"), Pool("gpu", cpus=0, gpus=1)])
def test_a_fault_of_one_pool_spares_the_other(fake_cluster):
    fake_cluster.inject(faults.Stockout("gpu"))
    ray.get(work.remote(), timeout=30)
    assert not fake_cluster.events("launch_failed")


def test_a_quota_caps_the_workers_until_it_is_lifted(fake_cluster):
    with fake_cluster.inject(faults.Quota("cpu", max_nodes=2)):
        [work.remote(1000) for _ in range(3)]
        fake_cluster.advance(60)
        assert len(fake_cluster.nodes()) == 2
        assert "QuotaExceeded" in fake_cluster.events("launch_failed")[0].detail
    fake_cluster.advance(30)
    assert len(fake_cluster.nodes()) == 3


def test_a_slow_launch_adds_to_the_boot(fake_cluster):
    fake_cluster.inject(faults.SlowLaunch("cpu", extra_s=100))
    ray.get(work.remote())
    assert times(fake_cluster, "node_alive") == [0, 5 + 10 + 100]


def test_a_node_that_never_joins_stays_pending(fake_cluster):
    fake_cluster.inject(faults.NeverJoins("cpu"))
    work.remote()
    fake_cluster.advance(600)
    assert fake_cluster.nodes() == []
    assert fake_cluster.status().pending_nodes == {"cpu": 1}


@pytest.mark.parametrize("keep_instance", [False, True])
def test_a_crashed_nodes_task_is_retried_on_its_replacement(request, fake_cluster, keep_instance):
    if keep_instance:
        expect_old_v1_to_keep_the_machine(request, fake_cluster)
    result = work.remote(100)
    [node] = fake_cluster.wait_until(fake_cluster.nodes)
    fake_cluster.inject(faults.Crash(node.id, keep_instance))
    assert bool(fake_cluster.events("node_terminated")) != keep_instance
    assert ray.get(result) != node.id
    assert [event.node for event in fake_cluster.events("node_terminated")] == ["cpu-1"]


@pytest.mark.parametrize(("seconds", "finishes"), [(20, True), (100, False)])
def test_a_preempted_node_runs_its_task_until_the_notice_ends(fake_cluster, seconds, finishes):
    result = work.remote(seconds)
    [node] = fake_cluster.wait_until(fake_cluster.nodes)
    fake_cluster.inject(faults.Preempt(node.id, notice_s=30))
    assert fake_cluster.nodes()[0].draining
    assert (ray.get(result) == node.id) == finishes
    assert times(fake_cluster, "node_dead")[0] == 15 + min(seconds, 30)


def test_a_preemptions_deadline_can_be_read_from_the_gcs(fake_cluster):
    work.remote(100)
    [node] = fake_cluster.wait_until(fake_cluster.nodes)
    fake_cluster.inject(faults.Preempt(node.id, notice_s=30))
    deadlines_ms = ray._private.state.state.get_draining_nodes()
    assert deadlines_ms[node.id] / 1000 - time.time() == pytest.approx(30, abs=0.1)


@pytest.mark.parametrize("silently", [False, True])
def test_a_failed_termination_is_retried(request, fake_cluster, silently):
    expect_old_v1_to_keep_the_machine(request, fake_cluster)
    with fake_cluster.inject(faults.FailedTermination(silently=silently)):
        ray.get(work.remote())
        fake_cluster.advance(90)
        assert fake_cluster.events("termination_failed")
        assert not fake_cluster.events("node_terminated")
    fake_cluster.check_liveness(within_s=400)
    assert len(fake_cluster.events("node_terminated")) == 1


def test_a_restarted_autoscaler_adopts_its_nodes_and_catches_up(fake_cluster):
    work.remote(1000)
    fake_cluster.advance(20)
    fake_cluster.inject(faults.AutoscalerRestart(down_s=100))
    ray.get(work.remote())
    assert times(fake_cluster, "launch_requested") == [5, 125]
    assert names(fake_cluster) == ["cpu-1", "cpu-2"]


@pytest.mark.parametrize("demand_only", [False, True])
def test_stale_reports_delay_a_launch(fake_cluster, demand_only):
    fake_cluster.inject(faults.StaleReports(lag_s=42, demand_only=demand_only))
    fake_cluster.advance(1)
    ray.get(work.remote())
    assert times(fake_cluster, "launch_requested")[0] == 45


def test_a_config_change_applies_and_healing_reverts_it(fake_cluster):
    with fake_cluster.inject(faults.ConfigChange({"cpu": {"min_workers": 2}})):
        fake_cluster.advance(100)
        assert len(fake_cluster.nodes()) == 2
    fake_cluster.advance(20)
    assert fake_cluster.nodes() == []


def test_a_fault_starts_when_it_is_due_and_can_be_called_off(fake_cluster):
    fake_cluster.inject(faults.Stockout(), after_s=50)
    fake_cluster.inject(faults.NeverJoins(), after_s=20).heal()
    fake_cluster.advance(100)
    assert times(fake_cluster, "fault_injected") == [50]


def test_healing_one_injection_twice_leaves_another_of_the_same_fault(fake_cluster):
    stockout = faults.Stockout()
    first = fake_cluster.inject(stockout)
    fake_cluster.inject(stockout)
    first.heal()
    first.heal()
    fake_cluster.inject(stockout, after_s=500).heal()
    assert len(fake_cluster.events("fault_healed")) == 1


@pytest.mark.fakecluster(autoscaler="v1")
@pytest.mark.parametrize("fault", [faults.BootJitter(None, 60), faults.PreemptionRate(None, 30)])
def test_rates_follow_the_seed(fake_cluster_factory, fault):
    def history(seed):
        cluster = fake_cluster_factory([Pool("cpu")], seed=seed)
        cluster.inject(fault)
        [work.remote(1000) for _ in range(3)]
        cluster.advance(200)
        return cluster.events()

    assert history(1) == history(1) != history(2)


@pytest.mark.fakecluster([Pool("cpu", min_workers=400, max_workers=400)], autoscaler=None)
def test_a_preemption_rate_is_per_node_hour_and_ends_when_healed(fake_cluster):
    with fake_cluster.inject(faults.PreemptionRate("cpu", per_node_hour=0.5)):
        fake_cluster.advance(3600)
    survivors = len(fake_cluster.nodes())
    assert survivors == pytest.approx(400 * 0.607, abs=30)
    fake_cluster.advance(3600)
    assert len(fake_cluster.nodes()) == survivors


@pytest.mark.fakecluster(autoscaler="v2")
@pytest.mark.parametrize(
    ("fault", "after_s", "error", "words"),
    [
        (faults.Stockout("cpus"), 0, UnknownName, 'Did you mean "cpu"'),
        (faults.Crash("cpu-9"), 0, UnknownName, "cpu-9"),
        (faults.SilentNode("head"), 5, NotSimulated, "silent head"),
        (faults.ConfigChange({"gpu": None}), 5, UnknownName, "gpu"),
        (faults.ConfigChange({"cpu": {"min_workers": 99}}), 5, ValueError, "min_workers is 99"),
        (faults.ConfigChange({"cpu": {"max_worker": 1}}), 0, UnknownName, '"max_workers"'),
    ],
)
def test_misuse_is_refused_at_the_call(fake_cluster, fault, after_s, error, words):
    with pytest.raises(error, match=words):
        fake_cluster.inject(fault, after_s)


@pytest.mark.fakecluster(autoscaler="v2")
def test_an_edit_can_be_healed_before_one_that_builds_on_it(fake_cluster):
    added = fake_cluster.inject(faults.ConfigChange({"new": Pool("new")}))
    fake_cluster.inject(faults.ConfigChange({"new": {"max_workers": 1}}, idle_timeout_s=5))
    added.heal()
    ray.get(work.remote())
    fake_cluster.check_liveness(within_s=25)
    assert {event.pool for event in fake_cluster.events("launch_requested")} == {"cpu"}


@pytest.mark.fakecluster(autoscaler="v2")
def test_a_queued_launch_fails_once_its_pool_has_been_removed(fake_cluster_factory):
    cluster = fake_cluster_factory([Pool("old", boot_s=50), Pool("new", max_workers=0)])
    cluster.expect_autoscaler_error("KeyError")  # older releases look the pool up in each round
    _refs = [ray.remote(lambda: None).remote() for _ in range(2)]
    cluster.advance(5)
    cluster.inject(faults.ConfigChange({"old": None}))
    cluster.advance(10)
    details = [event.detail for event in cluster.events("launch_failed")]
    assert details == ["InvalidConfiguration: its pool has been removed"]

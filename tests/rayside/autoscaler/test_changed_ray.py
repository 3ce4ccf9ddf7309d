"""A monkeypatched autoscaler gets every tick."""

import functools
import time
import warnings
from unittest import mock

import pytest
import ray
from ray.autoscaler._private import autoscaler, monitor
from ray.autoscaler._private.autoscaler import StandardAutoscaler
from ray.autoscaler.v2.instance_manager.reconciler import Reconciler

from fakecluster import Deadlock, FakeCluster, FakeClusterError, Pool, faults
from fakecluster.rayside.versions import release

work = ray.remote(lambda: None)
LAUNCH = StandardAutoscaler.launch_required_nodes


def cooled_down():
    """Launches only once it has wanted to for 45 s."""
    wanted_since = []

    @functools.wraps(LAUNCH)
    def launch(self, to_launch):
        if to_launch:
            wanted_since.append(time.time())
            if time.time() - wanted_since[0] >= 45:
                LAUNCH(self, to_launch)

    return launch


def launches(cluster):
    return [event.time_s for event in cluster.events("launch_requested")]


def as_method(patch):
    patch.setattr(StandardAutoscaler, "launch_required_nodes", cooled_down())


def as_subclass(patch):
    subclass = type("Slow", (StandardAutoscaler,), {"launch_required_nodes": cooled_down()})
    patch.setattr(monitor, "StandardAutoscaler", subclass)


def as_mock(patch):
    launch = mock.create_autospec(LAUNCH, side_effect=cooled_down())
    patch.setattr(StandardAutoscaler, "launch_required_nodes", launch)


@pytest.mark.parametrize("change", [as_method, as_subclass, as_mock])
def test_a_cool_down_launches_at_the_tick_at_which_exact_ticking_would(monkeypatch, change):
    times = []
    for exact in (True, False):
        change(monkeypatch)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always", UserWarning)
            with FakeCluster([Pool("cpu")], autoscaler="v1", exact=exact) as cluster:
                ray.get(work.remote())
                times += launches(cluster)
    assert times == [50, 50]
    [warning] = [str(each.message) for each in said if "autoscaler" in str(each.message)]
    assert "StandardAutoscaler" in warning and "runs every tick" in warning


@pytest.mark.fakecluster([Pool("cpu")], autoscaler="v1")
def test_a_patch_that_is_made_while_the_cluster_is_quiet_runs_at_the_next_tick(
    fake_cluster, monkeypatch
):
    fake_cluster.advance(102)
    monkeypatch.setattr(
        StandardAutoscaler, "launch_required_nodes", lambda self, _: LAUNCH(self, {"cpu": 1})
    )
    with pytest.warns(UserWarning, match="launch_required_nodes has been replaced"):
        fake_cluster.advance(10)
    assert launches(fake_cluster) == [105, 110]


@pytest.mark.skipif(release() < (2, 59), reason="v1 takes a dead node for a live one")
@pytest.mark.fakecluster([Pool("cpu", min_workers=1)], autoscaler="v1")
def test_a_patched_timeout_is_kept_to_without_a_word(fake_cluster, monkeypatch, recwarn):
    fake_cluster.advance(12)
    fake_cluster.inject(faults.Crash("cpu-1", keep_instance=True))
    fake_cluster.advance(10)
    monkeypatch.setattr(autoscaler, "AUTOSCALER_HEARTBEAT_TIMEOUT_S", 17)
    fake_cluster.advance(100)
    assert [event.time_s for event in fake_cluster.events("node_terminated")] == [30]
    assert recwarn.list == []


@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
def test_a_wait_on_a_changed_autoscaler_is_a_deadlock_only_after_two_quiet_hours(monkeypatch):
    monkeypatch.setattr(Reconciler, "_handle_instances_launch", lambda **_: None)
    with FakeCluster([Pool("cpu")], update_interval_s=60) as cluster:
        with pytest.raises(Deadlock):
            ray.get(work.remote())
        assert 7200 < cluster.now < 7400


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_installed_release_is_known_so_that_a_quiet_day_takes_few_ticks(version):
    with FakeCluster([Pool("cpu")], autoscaler=version) as cluster:
        ray.get(work.remote())
        cluster.advance(86400)
        assert cluster._cluster.session.autoscaler.ticks < 30


@pytest.mark.parametrize(
    "target",
    [
        "ray.autoscaler._private.providers._get_node_provider",
        "ray.autoscaler.v2.instance_manager.reconciler.Reconciler._report_metrics",
        "ray._private.auto_init_hook.enable_auto_connect",
        "ray._private.services.wait_for_node",
        "ray.cluster_utils.AutoscalingCluster._generate_config",
    ],
)
def test_a_patch_whose_target_is_missing_names_it(monkeypatch, target):
    with FakeCluster([Pool("cpu")]):
        pass  # Ray's own modules import the name now; a real rename would change them too
    monkeypatch.delattr(target)
    with (
        pytest.raises(FakeClusterError, match=f"must replace {target} "),
        FakeCluster([Pool("cpu")]),
    ):
        pass

"""Machines that are not plain workers, and a cloud that answers oddly."""

import pytest
import ray
from ray.autoscaler import tags
from ray.autoscaler.sdk import request_resources

from .support import (
    by_version,
    fixed_in,
    launched_by,
    metric,
    run_until,
    said,
    section,
    since,
    submit,
)

KIND, TYPE = tags.TAG_RAY_NODE_KIND, tags.TAG_RAY_USER_NODE_TYPE
UP = {tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE}


def do_nothing(*_):
    pass


@pytest.fixture
def no_status_log(monkeypatch):
    """What v1 logs as a round begins asks for every address, and has no guard. Without it, an
    address that is missing stands for one that goes missing later in the round.
    """
    monkeypatch.setattr("ray.autoscaler._private.autoscaler.legacy_log_info_string", do_nothing)
    monkeypatch.setattr("ray.autoscaler._private.autoscaler.AUTOSCALER_STATUS_LOG", False)


@launched_by("v1", "v2")
def test_an_unmanaged_machine_is_left_alone_and_counts_against_no_maximum(launcher):
    cluster = launcher.start(max_workers=1, idle_timeout_minutes=0.1)
    launcher.cloud.add("theirs", {tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_UNMANAGED})
    submit()
    cluster.advance(40)
    assert (launcher.cloud.running[1:], launcher.commands("theirs")) == (["theirs", "m2"], [])


@launched_by("v1")
def test_status_leaves_out_an_unmanaged_machine_that_has_a_type(launcher):
    cluster = launcher.start()
    unmanaged = {
        tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_UNMANAGED,
        tags.TAG_RAY_USER_NODE_TYPE: "cpu",
    }
    launcher.cloud.add("theirs", {**unmanaged, tags.TAG_RAY_NODE_STATUS: "uninitialized"})
    cluster.advance(12)
    assert section(cluster, "Pending") == ["(no pending nodes)"]


@launched_by("v1")
def test_a_worker_of_no_known_type_is_ended(launcher):
    cluster = launcher.start()
    launcher.cloud.add("stray", {tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_WORKER, **UP})
    cluster.advance(12)
    assert said(cluster, "Removing") == ["Removing 1 nodes of type unknown_node_type (outdated)."]


@launched_by("v2")
def test_a_node_that_was_started_by_hand_is_left_alone(launcher):
    cluster = launcher.start(idle_timeout_minutes=0.1)
    by_hand = launcher.add_node_by_hand()
    submit(2, seconds=20)
    cluster.advance(60)
    assert (launcher.cloud.creations, [node.id for node in cluster.nodes()]) == (
        [(5, 1)],
        [by_hand],
    )
    assert section(cluster, "Idle") == ["1 head", f"1 node_{by_hand}"]


@launched_by("v1")
def test_a_pool_that_states_no_resources_is_sized_by_its_first_node(launcher):
    cluster = launcher.start(
        {"cpu": {"resources": {}, "node_config": {"CPU": 4}, "min_workers": 1}}
    )
    cluster.advance(22)
    submit(12)
    cluster.advance(20)
    assert launcher.cloud.creations == [(0, 1), (25, 2)]


@launched_by("v1")
def test_a_request_counts_what_nodes_have_where_the_file_states_nothing(launcher):
    pools = {
        "head": {"resources": {}, "max_workers": 0},
        "cpu": {"resources": {}, "node_config": {"CPU": 2}, "min_workers": 3},
    }
    cluster = launcher.start(pools, head_cpus=2, idle_timeout_minutes=0.1)
    request_resources(num_cpus=4)
    run_until(cluster, 22)
    launcher.edit({"cpu": {"min_workers": 0}})
    cluster.advance(20)
    assert list(launcher.cloud.terminations.values()) == [25, 25]


@launched_by("v1", "v2")
def test_scaling_resumes_when_the_cloud_answers_again(launcher):
    cluster = launcher.start()
    launcher.cloud.listing_fails = True
    submit()
    cluster.advance(22)
    launcher.cloud.listing_fails = False
    cluster.advance(5)
    assert launcher.cloud.creations == [(25, 1)]


@launched_by("v1")
def test_status_stops_being_written_at_the_sixth_failed_round(launcher):
    cluster = launcher.start()
    launcher.cloud.listing_fails = True
    for time_s in (22, 27):  # seen by the fifth and the sixth
        run_until(cluster, time_s)
        submit(CPU=time_s)
    cluster.advance(10)
    assert section(cluster, "Pending Demands") == ["{'CPU': 22.0}: 1+ pending tasks/actors"]
    assert metric(cluster, "update_loop_exceptions_total") == 7


@since(2, 60)
@launched_by("v2")
def test_only_as_many_launches_fail_as_the_cloud_refused(launcher):
    """Of two batches, the first is slow and the second is refused."""
    launcher.cloud.create_s, launcher.cloud.refused_calls = 20, {2}
    cluster = launcher.start(upscaling_speed=100)
    submit(7)
    cluster.advance(40)
    assert launcher.cloud.creations == [(5, 5), (5, 2), (10, 2)]


@launched_by("v1", "v2")
def test_a_stopped_machine_may_come_back_under_its_old_name(launcher):
    launcher.cloud.restarts_stopped_machines = True
    cluster = launcher.start(idle_timeout_minutes=0.1)
    for _ in range(2):
        ray.get(submit(seconds=0))
        cluster.advance(30)
    assert (len(launcher.cloud.creations), list(launcher.cloud.machines)[1:]) == (2, ["m1"])
    assert (section(cluster, "Pending"), launcher.cloud.running[1:]) == (["(no pending nodes)"], [])


@launched_by("v1", "v2")
def test_the_head_does_not_count_towards_the_maximum_of_a_type_that_it_shares(launcher):
    cluster = launcher.start({"head": {"max_workers": 2}}, head_cpus=1)
    submit(9)
    cluster.advance(30)
    assert (len(cluster.nodes()), launcher.cloud.terminations) == (2, {})


@launched_by("v1", "v2")
def test_only_the_newer_autoscaler_counts_the_head_towards_its_types_minimum(launcher):
    cluster = launcher.start({"head": {"min_workers": 2, "max_workers": 5}}, head_cpus=1)
    cluster.advance(30)
    assert len(cluster.nodes()) == by_version(cluster, v1=2, v2=1)


@launched_by("v1")
@fixed_in((2, 54))
@pytest.mark.usefixtures("no_status_log")
@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
def test_a_worker_whose_address_the_cloud_has_lost_is_ended(launcher):
    switches = {"disable_node_updaters": True, "disable_launch_config_check": True}
    cluster = launcher.start(provider=switches)
    launcher.cloud.add("lost", {KIND: tags.NODE_KIND_WORKER, TYPE: "cpu", **UP})
    launcher.cloud.without_address.add("lost")
    submit()
    cluster.advance(7)
    assert (launcher.cloud.terminations, launcher.cloud.creations) == ({"lost": 5}, [(5, 1)])


@launched_by("v1")
@fixed_in((2, 54))
@pytest.mark.usefixtures("no_status_log")
@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
def test_an_unmanaged_machine_without_an_address_holds_up_no_launch(launcher):
    cluster = launcher.start()
    launcher.cloud.add("theirs", {KIND: tags.NODE_KIND_UNMANAGED})
    launcher.cloud.without_address.add("theirs")
    submit()
    cluster.advance(7)
    assert launcher.cloud.creations == [(5, 1)]


@launched_by("v1")
@fixed_in((2, 54))
@pytest.mark.usefixtures("no_status_log")
@pytest.mark.filterwarnings("ignore:Ray's autoscaler has been changed")
def test_a_setup_is_closed_though_the_machine_has_lost_its_address_since(launcher):
    cluster = launcher.start({"cpu": {"min_workers": 2}})
    cluster.advance(7)
    launcher.cloud.without_address.add("m1")
    cluster.advance(5)
    assert metric(cluster, "successful_updates_total") == 2


@launched_by("v1", "v2")
@fixed_in((2, 54))
def test_a_machine_is_tagged_with_a_sha256_that_is_short_enough_for_a_label(launcher):
    launcher.start({"cpu": {"min_workers": 1}}).advance(12)
    digest = launcher.cloud.machines["m1"].tags[tags.TAG_RAY_LAUNCH_CONFIG]
    assert (len(digest), digest.isalnum(), digest.lower()) == (52, True, digest)


@launched_by("v2")
def test_every_batch_of_a_launch_that_is_refused_is_asked_for_again(launcher):
    launcher.cloud.refused_calls = {1, 2}
    cluster = launcher.start(upscaling_speed=100)
    submit(12)  # in batches of five
    cluster.advance(12)
    assert sum(count for second, count in launcher.cloud.creations if second == 10) == 10

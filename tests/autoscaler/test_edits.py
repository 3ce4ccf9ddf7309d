"""A configuration that is edited while the cluster runs, and the nodes that it outdates."""

import pytest

from fakecluster import Pool, faults

from .support import (
    fixed_in,
    launched,
    launched_by,
    metric,
    on_both,
    on_v1,
    on_v2,
    removed,
    run_until,
    said,
    since,
    submit,
    swallowed,
    waves,
)

ONE_KEPT = {"cpu": {"min_workers": 1, "node_config": {"image": "old"}}}
NEW_IMAGE = {"cpu": {"node_config": {"image": "new"}}}


def edited_at_22_s(launcher, pools, edit, **settings):
    cluster = launcher.start(pools, **settings)
    run_until(cluster, 22)
    launcher.edit(**edit)
    run_until(cluster, 60)
    return cluster


@on_both(Pool("cpu"))
def test_a_pool_that_is_added_serves_work_that_was_waiting(fake_cluster):
    submit(GPU=1)
    fake_cluster.inject(faults.ConfigChange({"gpu": Pool("gpu", gpus=1)}), after_s=22)
    fake_cluster.advance(30)
    assert waves(fake_cluster) == {25: 1}


@on_v1(Pool("old"), Pool("other", cpus=0, gpus=1))
def test_the_nodes_of_a_pool_that_is_removed_are_ended(fake_cluster):
    submit()
    fake_cluster.inject(faults.ConfigChange({"old": None}), after_s=22)
    fake_cluster.advance(40)
    assert removed(fake_cluster) == {"old-1": 25}
    assert said(fake_cluster, "Removing") == [
        "Removing 1 nodes of type old (not in available_node_types: ['other', 'ray.head.default'])."
    ]


@since(2, 57)
@on_v2(Pool("old", boot_s=100), Pool("other", cpus=2))
def test_a_booting_node_of_a_pool_that_is_removed_no_longer_counts_as_room(fake_cluster):
    submit()
    fake_cluster.inject(faults.ConfigChange({"old": None}), after_s=22)
    fake_cluster.advance(40)
    assert launched(fake_cluster) == {"old": 1, "other": 1}
    assert fake_cluster.events("node_terminated") == []


@launched_by("v1")
@pytest.mark.parametrize("minimum", [1, 0], ids=["kept by a minimum", "kept by work"])
def test_a_node_whose_node_config_is_outdated_is_replaced(launcher, minimum):
    cluster = launcher.start({"cpu": {**ONE_KEPT["cpu"], "min_workers": minimum}})
    submit()
    run_until(cluster, 22)
    launcher.edit(NEW_IMAGE)
    run_until(cluster, 60)
    assert launcher.cloud.terminations == {"m1": 25}
    assert launcher.cloud.machines["m2"].node_config == {"image": "new"}
    assert said(cluster, "Removing") == ["Removing 1 nodes of type cpu (outdated)."]


@launched_by("v1")
def test_an_outdated_node_stays_when_the_check_is_off(launcher):
    off = {"disable_launch_config_check": True}
    edited_at_22_s(launcher, ONE_KEPT, {"pools": NEW_IMAGE}, provider=off)
    assert launcher.cloud.terminations == {}


@launched_by("v2")
def test_an_outdated_node_stays_since_the_check_is_off_by_default(launcher):
    edited_at_22_s(launcher, ONE_KEPT, {"pools": NEW_IMAGE})
    assert launcher.cloud.terminations == {}


@launched_by("v2")
def test_an_outdated_node_is_ended_once_the_check_is_on_but_the_head_is_not(launcher):
    """With the check on, v2 takes every worker for outdated: it never notes a node's config."""
    cluster = launcher.start(ONE_KEPT)
    run_until(cluster, 22)
    launcher.edit(NEW_IMAGE, provider=launcher.provider | {"disable_launch_config_check": False})
    run_until(cluster, 27)
    assert removed(cluster) == {"cpu-1": 25}
    assert said(cluster, "Removing") == ["Removing 1 nodes of type cpu (outdated)."]
    assert launcher.cloud.creations == [(0, 1), (25, 1)]


@since(2, 57)
@launched_by("v2")
@pytest.mark.parametrize("setup", [[], ["sleep 100"]], ids=["running", "booting"])
def test_the_nodes_of_a_removed_pool_are_ended_when_the_check_is_on(launcher, setup):
    checked = launcher.provider | {"disable_launch_config_check": False}
    edit = {"pools": {"cpu": None}, "provider": checked}
    edited_at_22_s(launcher, {**ONE_KEPT, "other": {}}, edit, worker_setup_commands=setup)
    assert launcher.cloud.terminations == {"m1": 25 if setup else 30}


@launched_by("v1")
@pytest.mark.parametrize(
    ("mode", "again"),
    [
        ({}, ["new", "ray start"]),
        ({"restart_only": True}, ["ray start"]),
        ({"no_restart": True}, ["new"]),
    ],
    ids=["by default", "restart only", "no restart"],
)
def test_new_setup_commands_are_run_on_the_machines_that_there_are(launcher, mode, again):
    edit = {"worker_setup_commands": ["new"]}
    edited_at_22_s(launcher, ONE_KEPT, edit, worker_setup_commands=["old"], **mode)
    assert (launcher.commands("m1"), launcher.cloud.terminations) == (
        ["old", "ray start", *again],
        {},
    )


@launched_by("v1")
def test_a_mounted_file_is_copied_again_when_it_changes_if_that_is_asked_for(launcher, tmp_path):
    (data := tmp_path / "data").write_text("old")
    mounts = {"file_mounts": {"/data": str(data)}, "file_mounts_sync_continuously": True}
    cluster = launcher.start(ONE_KEPT, no_restart=True, **mounts)
    run_until(cluster, 22)
    data.write_text("new")
    run_until(cluster, 60)
    assert launcher.commands("m1") == ["rsync /data", "ray start", "rsync /data"]
    assert metric(cluster, "successful_updates_total") == 2


@launched_by("v1")
def test_the_last_good_configuration_serves_while_the_file_is_broken(launcher):
    cluster = launcher.start()
    cluster.expect_autoscaler_error("yaml")
    launcher.path.write_text("available_node_types: [")
    submit()
    cluster.advance(17)
    assert (launcher.cloud.creations, metric(cluster, "reset_exceptions_total")) == ([(5, 1)], 3)


@launched_by("v1")
def test_an_unknown_key_is_counted_once_and_the_rest_of_the_edit_applies(launcher):
    cluster = edited_at_22_s(
        launcher, None, {"pools": {"cpu": {"min_workers": 1}}, "from_a_later_ray": 1}
    )
    assert launcher.cloud.creations == [(25, 1)]
    assert metric(cluster, "config_validation_exceptions_total") == 1


@on_v2(Pool("cpu", boot_s=100), Pool("gpu", gpus=1))
@fixed_in((2, 57), "issues/64177")
def test_rounds_go_on_while_a_node_of_a_removed_pool_boots(fake_cluster):
    fake_cluster.expect_autoscaler_error("KeyError: 'cpu'")
    submit()
    fake_cluster.advance(12)
    fake_cluster.inject(faults.ConfigChange({"cpu": None}))
    fake_cluster.advance(30)
    assert swallowed(fake_cluster) == set()

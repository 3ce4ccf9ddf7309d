"""Setting a machine up, as under `ray up`."""

import pytest
import ray

from .support import (
    fixed_in,
    launched_by,
    metric,
    run_until,
    said,
    section,
    since,
    submit,
    swallowed,
)


@launched_by("v1", "v2")
def test_a_machine_gets_its_pools_commands_in_order(launcher):
    pools = {"cpu": {}, "gpu": {"resources": {"GPU": 1}, "worker_setup_commands": ["drivers"]}}
    cluster = launcher.start(
        pools, initialization_commands=["first"], worker_setup_commands=["pip"]
    )
    ray.get(submit(seconds=0))
    ray.get(submit(seconds=0, GPU=1))
    cluster.advance(20)
    assert launcher.commands("m1") == ["first", "pip", "ray start"]
    assert launcher.commands("m2") == ["first", "drivers", "ray start"]


@launched_by("v1", "v2")
def test_ray_starts_with_its_pools_resources_labels_and_image(launcher):
    pool = {
        "resources": {"CPU": 3, "disk": 2},
        "labels": {"zone": "east"},
        "docker": {"worker_image": "own"},
    }
    cluster = launcher.start({"cpu": pool}, docker={"image": "common", "container_name": "ray"})
    ray.get(submit(seconds=0))
    [node] = cluster.nodes()
    assert (node.resources["CPU"], node.resources["disk"], node.labels["zone"]) == (3, 2, "east")
    docker = launcher.cloud.machines["m1"].docker
    image = docker.get("worker_image", docker["image"])
    assert (docker["container_name"], image) == ("ray", "own")


@launched_by("v1")
def test_status_and_metrics_follow_the_steps_of_a_setup(launcher):
    launcher.cloud.boot_s = 12
    cluster = launcher.start(worker_setup_commands=["sleep 20"])
    submit()
    seen = []
    for time_s in (17, 27, 47):
        run_until(cluster, time_s)
        seen.append((section(cluster, "Pending"), metric(cluster, "updating_nodes")))
    assert seen == [
        (["127.0.0.2: cpu, waiting-for-ssh"], 1),
        (["127.0.0.2: cpu, setting-up"], 1),
        (["(no pending nodes)"], 0),
    ]
    counters = ["successful_updates_total", "successful_recoveries_total", "recovering_nodes"]
    assert [metric(cluster, name) for name in counters] == [1, 0, 0]
    assert metric(cluster, "worker_update_time_seconds_sum") == pytest.approx(31, abs=0.1)


@launched_by("v2")
def test_a_machine_is_pending_while_it_is_set_up(launcher):
    cluster = launcher.start(worker_setup_commands=["sleep 20"])
    submit()
    cluster.advance(22)
    assert (cluster.status().pending_nodes, launcher.cloud.creations) == ({"cpu": 1}, [(5, 1)])


@launched_by("v1")
def test_a_machine_whose_setup_fails_is_replaced(launcher):
    cluster = launcher.start(worker_setup_commands=["false"])
    submit()
    cluster.advance(17)
    assert (launcher.cloud.terminations, launcher.cloud.creations) == (
        {"m1": 15},
        [(5, 1), (15, 1)],
    )
    assert said(cluster, "Removing") == ["Removing 1 nodes of type cpu (launch failed)."]
    assert [metric(cluster, f"failed_{kind}_total") for kind in ("updates", "recoveries")] == [1, 0]


@launched_by("v2")
def test_a_setup_is_tried_three_times_before_the_machine_is_replaced(launcher):
    cluster = launcher.start(worker_setup_commands=["false"])
    submit()
    cluster.advance(87)
    assert launcher.commands("m1") == ["false"] * 3
    assert (launcher.cloud.terminations, launcher.cloud.creations) == (
        {"m1": 85},
        [(5, 1), (85, 1)],
    )


@launched_by("v1")
def test_a_machine_that_cannot_be_reached_for_fifteen_minutes_is_replaced(launcher):
    launcher.cloud.boot_s = 5000
    cluster = launcher.start(tick_s=100)
    submit()
    cluster.advance(1250)
    assert launcher.cloud.terminations == {"m1": 1200}


@launched_by("v2")
def test_a_machine_whose_setup_takes_half_an_hour_is_replaced(launcher):
    cluster = launcher.start(tick_s=250, worker_setup_commands=["sleep 9000"])
    submit()
    cluster.advance(2600)
    assert (launcher.cloud.terminations, launcher.cloud.creations) == (
        {"m1": 2500},
        [(250, 1), (2500, 1)],
    )


@launched_by("v1", "v2")
def test_a_machine_that_vanishes_during_its_setup_is_replaced(launcher):
    launcher.cloud.boot_s = 30
    cluster = launcher.start()
    submit()
    cluster.advance(12)
    launcher.cloud.lose("m1")
    cluster.advance(50)
    assert (launcher.cloud.creations, launcher.cloud.terminations) == ([(5, 1), (15, 1)], {})
    assert len(cluster.nodes()) == 1


def ray_dies_at_22_s(launcher, **settings):
    cluster = launcher.start({"cpu": {"min_workers": 1}}, worker_setup_commands=["pip"], **settings)
    run_until(cluster, 22)
    launcher.cloud.machines["m1"].end_ray()
    return cluster


@since(2, 59)
@launched_by("v1")
def test_ray_is_started_again_30_s_after_its_last_heartbeat(launcher):
    cluster = ray_dies_at_22_s(launcher, worker_start_ray_commands=["sleep 7", "ray start"])
    run_until(cluster, 47)
    assert section(cluster, "Active") == ["1 head", "1 cpu"]
    run_until(cluster, 52)
    assert (metric(cluster, "recovering_nodes"), section(cluster, "Active")) == (1, ["1 head"])
    run_until(cluster, 100)
    assert launcher.commands("m1") == ["pip", *["sleep 7", "ray start"] * 2]
    assert said(cluster, "Restarting") == [
        "Restarting 1 nodes of type cpu (lost contact with raylet)."
    ]
    assert (metric(cluster, "successful_recoveries_total"), len(cluster.nodes())) == (1, 1)


@since(2, 59)
@launched_by("v1")
def test_a_machine_on_which_ray_cannot_be_started_again_is_replaced(launcher):
    cluster = ray_dies_at_22_s(launcher)
    launcher.cloud.refused_commands.add("ray start")
    run_until(cluster, 57)
    assert (launcher.cloud.terminations, metric(cluster, "failed_recoveries_total")) == (
        {"m1": 55},
        1,
    )


@launched_by("v1")
def test_ray_is_left_dead_when_the_liveness_check_is_off(launcher):
    cluster = ray_dies_at_22_s(launcher, provider={"worker_liveness_check": False})
    run_until(cluster, 100)
    assert (launcher.commands("m1"), launcher.cloud.terminations) == (["pip", "ray start"], {})


@launched_by("v1")
def test_a_machine_that_was_set_up_and_vanished_is_a_recent_failure(launcher):
    cluster = launcher.start({"cpu": {"min_workers": 2}})
    run_until(cluster, 22)
    launcher.cloud.lose("m2")
    cluster.advance(20)
    assert section(cluster, "Recent failures") == ["cpu: NodeTerminated (ip: 127.0.0.3)"]
    assert metric(cluster, "recently_failed_nodes") == 1


@since(2, 57)
@launched_by("v2")
def test_ray_that_is_started_again_by_hand_keeps_its_machine(launcher):
    cluster = launcher.start({"cpu": {"min_workers": 1}})
    run_until(cluster, 22)
    launcher.restart_ray("m1")
    cluster.advance(30)
    assert (launcher.cloud.terminations, len(launcher.cloud.creations)) == ({}, 1)
    assert metric(cluster, "active_nodes", NodeType="cpu") == 1


@launched_by("v1")
def test_ray_has_30_s_from_the_end_of_a_setup_for_its_first_heartbeat(launcher):
    cluster = launcher.start(worker_start_ray_commands=["nothing"])
    submit()
    run_until(cluster, 42)
    assert launcher.commands("m1") == ["nothing"]
    run_until(cluster, 47)
    assert launcher.commands("m1") == ["nothing"] * 2


@launched_by("v1")
def test_a_failed_setup_is_not_repeated_on_a_machine_that_will_not_end(launcher):
    launcher.cloud.ignores_terminations = True
    cluster = launcher.start(worker_setup_commands=["false"])
    submit()
    cluster.advance(40)
    assert launcher.commands("m1") == ["false"]


@launched_by("v2")
@fixed_in((2, 54))
def test_the_half_hour_of_a_setup_starts_when_the_machine_runs(launcher):
    launcher.cloud.boot_s = 2400
    cluster = launcher.start(tick_s=250)
    submit()
    cluster.advance(3000)
    assert (launcher.commands("m1"), launcher.cloud.terminations) == (["ray start"], {})


@launched_by("v2")
@fixed_in((2, 54), "issues/59219")
def test_a_machine_that_is_being_set_up_is_ended_when_the_maximum_is_lowered(launcher):
    cluster = launcher.start({"cpu": {"worker_setup_commands": ["sleep 100"]}})
    cluster.expect_autoscaler_error("from RAY_INSTALLING")
    submit()
    cluster.advance(22)
    launcher.edit({"cpu": {"max_workers": 0}})
    cluster.advance(10)
    assert (launcher.cloud.terminations, swallowed(cluster)) == ({"m1": 25}, set())


@launched_by("v1", "v2")
@since(2, 61)
def test_ray_is_started_in_the_files_mode_of_authentication(launcher):
    launcher.start({"cpu": {"min_workers": 1}}, auth_mode="disabled").advance(22)
    assert "export RAY_AUTH_MODE=disabled" in launcher.cloud.machines["m1"].exports

"""A setting is obeyed, harmless, or warned of once."""

import warnings

import pytest
import ray

from fakecluster import FakeCluster, Pool

pytestmark = pytest.mark.usefixtures("simulation")


def warnings_of(**system_config):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with ray.init(num_cpus=1, _system_config=system_config):
            ray.get(ray.remote(lambda: None).remote())
    return [str(each.message).partition(" is not simulated")[0] for each in caught]


def test_a_setting_that_might_change_a_result_gets_one_warning(monkeypatch):
    monkeypatch.setenv("RAY_max_lineage_bytes", "5")
    assert warnings_of(testing_rpc_failure="x=1", worker_cap_enabld=False) == [
        "RAY_max_lineage_bytes",
        '_system_config["testing_rpc_failure"]',
        '_system_config["worker_cap_enabld"]',
    ]


def test_one_that_is_obeyed_or_changes_nothing_gets_none(monkeypatch):
    monkeypatch.setenv("RAY_event_stats", "0")
    assert warnings_of(worker_cap_enabled=False, metrics_report_interval_ms=100) == []


def test_a_value_of_the_wrong_kind_is_named(monkeypatch):
    monkeypatch.setenv("RAY_task_retry_delay_ms", "soon")
    with pytest.raises(ValueError, match="task_retry_delay_ms must be a whole number, not 'soon'"):
        ray.init()


def test_system_config_comes_before_the_environment(monkeypatch):
    monkeypatch.setenv("RAY_max_resource_shapes_per_load_report", "0")
    for config, nodes in (({}, 0), ({"max_resource_shapes_per_load_report": 1}, 1)):
        with FakeCluster([Pool("cpu")], system_config=config) as cluster:
            ray.wait([ray.remote(lambda: None).remote()], timeout=20)
            assert len(cluster.nodes()) == nodes


def test_the_autoscaler_reads_its_variables_when_the_cluster_starts(monkeypatch):
    monkeypatch.setenv("AUTOSCALER_MAX_CONCURRENT_LAUNCHES", "2")
    with FakeCluster([Pool("cpu", min_workers=9, boot_s=600)], upscaling_speed=99) as cluster:
        cluster.advance(1)
        first = len(cluster.events("launch_requested"))
    monkeypatch.delenv("AUTOSCALER_MAX_CONCURRENT_LAUNCHES")
    with FakeCluster([Pool("cpu", min_workers=9, boot_s=600)], upscaling_speed=99) as cluster:
        cluster.advance(1)
        assert (first, len(cluster.events("launch_requested"))) == (2, 9)


def test_a_driver_can_do_without_its_workers_output(capsys):
    for is_wanted in (True, False):
        with ray.init(num_cpus=1, log_to_driver=is_wanted):
            ray.get(ray.remote(lambda: print("from a task")).remote())
        assert capsys.readouterr().out == "from a task\n" * is_wanted

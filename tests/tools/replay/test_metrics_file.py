import pathlib
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from fakecluster.sim.patching.clocks import EPOCH_S

EXAMPLES = pathlib.Path(__file__).parents[3] / "examples"
ODD_POOL = 'odd "pool" \\ é'
STOCKOUT = """
jobs: [{name: a, cpus: 1, duration: 4m}]
faults: [{kind: stockout, for: 58s}]
"""


@pytest.fixture
def scraped(cli, folder):
    """Runs with --metrics, and gives each series' values by the second of the run."""

    def run(*arguments):
        cli("run", *arguments, "--metrics", "run.om")
        found = defaultdict(dict)
        for family in text_string_to_metric_families((folder / "run.om").read_text()):
            for name, labels, value, timestamp, *_ in family.samples:
                key = name.removeprefix("autoscaler_"), labels.get("NodeType", labels.get("le"))
                found[key][float(timestamp) - EPOCH_S] = value
        return found

    return run


@pytest.fixture
def stockout(write_cluster, folder):
    (folder / "work.yaml").write_text(STOCKOUT)
    return write_cluster({ODD_POOL: {"CPU": 4}}), "work.yaml", "--boot", "30s"


@pytest.mark.parametrize(("autoscaler", "exceptions"), [("v1", 11), ("v2", 0)])
def test_the_file_follows_a_stockout_every_15_seconds(scraped, stockout, autoscaler, exceptions):
    series = scraped(*stockout, "--autoscaler", autoscaler)
    active = series["active_nodes", ODD_POOL]
    assert list(active) == list(range(0, 15 * len(active), 15))
    assert [active[45], active[150], active[max(active)]] == [0, 1, 0]
    assert series["node_launch_exceptions_total", None][150] == exceptions


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_ticks_that_are_left_out_leave_the_same_file(scraped, stockout, autoscaler):
    flags = (*stockout, "--autoscaler", autoscaler, "--scrape-interval", "7s")
    assert scraped(*flags) == scraped(*flags, "--exact")


def test_metrics_do_not_change_the_run(cli, stockout):
    plain = cli("run", *stockout, "--json").stdout
    assert cli("run", *stockout, "--json", "--metrics", "run.om").stdout == plain


def test_an_autoscaler_that_is_down_leaves_a_gap(scraped, stockout, folder):
    fault = "{kind: autoscaler_restart, at: 100s, down: 60s}"
    (folder / "work.yaml").write_text(STOCKOUT.replace("{kind: stockout, for: 58s}", fault))
    times = scraped(*stockout)["active_nodes", ODD_POOL]
    assert [time_s for time_s in times if 80 < time_s < 190] == [90, 165, 180]


def test_a_script_is_scraped_too(scraped, folder):
    script = "import ray, time\nray.get(ray.remote(lambda: time.sleep(100)).remote())"
    (folder / "work.py").write_text(script)
    assert max(scraped("--pool", "cpu:CPU=1", "work.py")["active_nodes", "cpu"].values()) == 1


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--scrape-interval", "1m"], "needs --metrics"),
        (["--metrics", "run.om", "--scrape-interval", "0s"], "at least 1s"),
        (["--metrics", "work.yaml"], "also uses this file"),
    ],
)
def test_bad_flags_are_refused_before_the_run(cli, stockout, flags, complaint):
    assert complaint in cli("run", *stockout, *flags, exits=2).stderr


@pytest.mark.prometheus
def test_promtool_loads_every_sample(scraped, stockout, folder):
    scraped(*stockout)
    load = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "run.om", "data"]
    table = subprocess.check_output(load, text=True)
    samples = [line for line in (folder / "run.om").read_text().splitlines() if line[0] != "#"]
    assert int(table.splitlines()[1].split()[4]) == len(samples)


@pytest.mark.prometheus
def test_the_manuals_alert_test_passes_and_fails_for_a_rule_that_v2_does_not_raise(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    command = [sys.executable, "-m", "pytest", "-q", "examples/alerts"]

    def verdict():
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "2 passed" in verdict()
    rules = tmp_path / "examples/alerts/rules.yaml"
    rules.write_text(rules.read_text().replace("autoscaler_pending_nodes", "absent_series"))
    assert "1 failed, 1 passed" in verdict()


def test_compare_writes_for_a_row_what_run_writes(cli, folder, stockout):
    cluster, work, *options = stockout
    cli("run", *stockout, "--metrics", "run.om")
    cli("compare", cluster, "--workload", work, *options, "--metrics", "rows")
    assert (folder / "rows" / "1.om").read_text() == (folder / "run.om").read_text()

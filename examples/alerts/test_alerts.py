"""Tests the rules in rules.yaml against a stockout, with promtool: `pytest examples/alerts`."""

import collections
import json
import pathlib
import subprocess
import sys

import pytest

HERE = pathlib.Path(__file__).parent.resolve()
SCRAPE_INTERVAL_S = 15


def input_series(metrics_file):
    """The file's series as `promtool test rules` wants them: a value for each scrape, or `_`."""
    lines = metrics_file.read_text().splitlines()
    samples = [line.rsplit(" ", 2) for line in lines if not line.startswith("#")]
    start_s = min(float(time_s) for _, _, time_s in samples)
    by_series = collections.defaultdict(dict)
    for series, value, time_s in samples:
        by_series[series][round((float(time_s) - start_s) / SCRAPE_INTERVAL_S)] = value
    return [
        {"series": series, "values": " ".join(values.get(n, "_") for n in range(max(values) + 1))}
        for series, values in by_series.items()
    ]


def expect(alert, at, fires):
    return {"alertname": alert, "eval_time": at, "exp_alerts": [{}] if fires else []}


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_a_stockout_raises_an_alert_that_ends_with_it(autoscaler, tmp_path):
    metrics = tmp_path / "metrics.om"
    run = [sys.executable, "-m", "fakecluster", "run", HERE.parent / "cluster.yaml"]
    run += [HERE / "stockout.yaml", "--autoscaler", autoscaler, "--metrics", metrics]
    subprocess.run(run, check=True)

    case = {
        "interval": f"{SCRAPE_INTERVAL_S}s",
        "input_series": input_series(metrics),
        "alert_rule_test": [
            expect("NodesDoNotCome", at="5m", fires=False),
            expect("NodesDoNotCome", at="15m", fires=True),
            expect("NodesDoNotCome", at="30m", fires=False),
            expect("LaunchesFail", at="15m", fires=autoscaler == "v1"),
        ],
    }
    cases = tmp_path / "cases.json"
    cases.write_text(json.dumps({"rule_files": [str(HERE / "rules.yaml")], "tests": [case]}))
    subprocess.run(["promtool", "test", "rules", cases], check=True)

"""A price belongs to a machine, an unknown one is not zero, and a figure says what it assumes."""

import json
import re

import pytest

from fakecluster.analysis.summary import mean_and_spread
from fakecluster.cli.replay_options import ReplayOptions
from fakecluster.errors import InputError
from fakecluster.formats.clusters import read_cluster
from fakecluster.formats.prices import parse_prices
from fakecluster.formats.source import Source

HOUR = "jobs: [{name: a, gpus: 1, duration: 1h}]"
G5, SPOT = {"InstanceType": "g5.xlarge"}, {"InstanceMarketOptions": {"MarketType": "spot"}}
T4S = {"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]}
CATALOGUE = """\
InstanceType,AcceleratorName,AcceleratorCount,GpuInfo,Price,SpotPrice,Region,AvailabilityZone
g5.xlarge,A10G,1.0,"{'Gpus': 1, 'MiB': 2}",1.0,0.3,east,e-1
g5.xlarge,A10G,1.0,,1.0,0.5,east,e-2
g5.xlarge,A10G,1.0,,1.5,,west,w-1
n1-standard-8,,,,0.25,0.125,east,east-a
a2-highgpu-1g,,,,0.75,0.25,east,east-a
,A100,1,A100,3.0,1.0,east,east-a
,T4,2,T4,0.5,0.25,east,east-a
"""


@pytest.fixture
def write(launcher, folder):
    def cluster(config, region="east"):
        gpu = {"resources": {"CPU": 4, "GPU": 1}, "node_config": config}
        return launcher({"gpu": gpu}, provider={"type": "aws", "region": region})

    (folder / "vms.csv").write_text(CATALOGUE)
    (folder / "work.yaml").write_text(HOUR)
    return cluster


@pytest.mark.parametrize(
    ("config", "region", "prices", "usd"),
    [
        (G5, "east", ["g5.xlarge=2"], 2),
        (G5, "east", ["gpu=3", "g5.xlarge=2", "vms.csv"], 3),
        (G5 | SPOT, "east", ["g5.xlarge=2"], None),
        (G5 | SPOT, "east", ["g5.xlarge=2", "g5.xlarge:spot=0.7"], 0.7),
        (G5, "west", ["vms.csv"], 1.5),
        (G5 | SPOT, "east", ["vms.csv"], 0.4),
        (G5 | SPOT, "west", ["vms.csv"], None),
        (G5, "north", ["vms.csv"], None),
        (G5, None, ["vms.csv"], None),
        ({"machineType": "a2-highgpu-1g"}, "east", ["vms.csv"], 3.75),
        ({"machineType": "n1-standard-8", **T4S}, "east", ["n1-standard-8=1"], None),
        (
            {"machineType": "n1-standard-8", "scheduling": [{"preemptible": True}], **T4S},
            "east",
            ["vms.csv"],
            0.375,
        ),
    ],
)
def test_a_price_goes_by_type_market_and_region(write, config, region, prices, usd):
    files = [read_cluster(write(config, region))]
    [quotes] = ReplayOptions(tuple(prices)).price_book(files).quotes(files)
    assert quotes["gpu"].usd_per_hour == usd
    assert bool(quotes["gpu"].note) == (usd is None)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("instance_type,price\na,1\nA,2", "two prices"),
        ("instance_type,price,market\na,1,reserved", "neither on-demand nor spot"),
        ("instance_type,price,currency\na,1,EUR", "is not USD"),
        ("instance_type,price\n,1", "has no name"),
    ],
)
def test_a_price_that_could_be_misread_is_refused(rows, cause):
    with pytest.raises(InputError, match=cause):
        parse_prices(Source("prices", rows))


def test_without_a_price_hours_lead_and_a_total_without_the_head_says_so(write, cli):
    words = ("run", write(G5), "work.yaml")
    unknown = " ".join(cli(*words).stdout.split())
    assert re.search(r"Node-hours 2\.\d+ Cost unknown", unknown)
    assert "$" not in unknown
    assert "boot time 60s for gpu --boot" in unknown
    assert "Cost without the head" in cli(*words, "--price", "gpu=1").stdout
    found = json.loads(cli(*words, "--json", "--boot", "1m").stdout)
    assert (found["cost_usd"], found["idle_cost_usd"]) == (None, None)
    assert [each["flag"] for each in found["assumptions"]] == ["--idle-timeout", "--worker-start"]


def test_a_sweep_keeps_a_pools_price_for_the_files_machine_and_plots_what_is_expected(
    write, cli, folder
):
    result = cli(
        *("compare", write(G5), "--workload", "work.yaml", "--price", "gpu=1", "--json"),
        *("--set", "available_node_types.gpu.node_config.InstanceType=p4d.24xlarge,g5.xlarge"),
        *("--expect", "cost<9", "--expect", "wait.p95<5m", "--report", "a.html", "--processes", 1),
        exits=1,
    )
    other, own = json.loads(result.stdout)
    assert other["cost_usd"] is None
    assert own["cost_usd"] == pytest.approx(own["node_seconds"]["gpu"] / 3600)
    assert [len(row["unmet_expectations"]) for row in (other, own)] == [1, 0]
    page = (folder / "a.html").read_text()
    assert page.count("(unmet)") == 1
    assert all(text in page for text in ('"wait_s.p95"', '"Node-hours"', "<td>--boot</td>"))


@pytest.mark.parametrize(("values", "ci95"), [([1, 3], 12.706), (range(11), 2.228)])
def test_a_mean_over_seeds_has_students_interval(values, ci95):
    _, spread = mean_and_spread([{"x": value} for value in values])
    assert spread["x"]["ci95"] == pytest.approx(ci95, rel=0.002)

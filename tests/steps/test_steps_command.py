import json
import re
import shutil
import subprocess

import pytest

HOSTILE = "</script><img src=x>"


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "cluster_step_trace_time.csv").write_text(
        "Step,Type,Index,Computing,Communication(Not Overlapped),Free\n"
        "1,rank,0,4000,1000,0\n1,rank,1,4000,1000,0\n2,rank,0,4000,3000,0\n2,rank,1,6000,1000,0\n"
    )
    records = {
        rank: {
            "Communication Time Info": {"Start Timestamp(us)": 0, "Elapse Time(ms)": 3},
            "Communication Bandwidth Info": {
                "RDMA": {"Transit Size(MB)": 8, "Transit Time(ms)": transit_ms}
            },
        }
        for rank, transit_ms in enumerate((2, 1))
    }
    document = {"(0, 1)": {"step1": {f"{HOSTILE}@1": records}}}
    (tmp_path / "cluster_communication.json").write_text(json.dumps(document))
    return tmp_path


def test_the_slow_rank_and_link_come_before_the_tables(cli, trace):
    assert cli("steps", trace).stdout.splitlines()[2:4] == [
        "Slow rank: rank 1, compute 6.0 ms against 4.0 ms for peers, in step 2.",
        "Slow link: rank 0, RDMA 4.00 GB/s against 8.00 GB/s for peers, in step 1.",
    ]


def test_a_higher_threshold_forgives_more(steps_json, trace):
    assert steps_json(trace, "--threshold", 0.9)["findings"] == []


@pytest.mark.parametrize("threshold", ["0", "5", "nan"])
def test_a_threshold_that_is_no_share_is_refused(cli, trace, threshold):
    assert cli("steps", trace, "--threshold", threshold).exit_code == 2


def test_the_report_does_not_replace_the_trace(cli, trace):
    assert cli("steps", trace, "--report", trace / "cluster_communication.json").exit_code == 2


def test_names_stay_text_in_the_report(cli, trace):
    cli("steps", trace, "--report", trace / "steps.html")
    page = (trace / "steps.html").read_text()
    assert HOSTILE not in page
    assert "&lt;/script&gt;&lt;img src=x&gt;" in page


@pytest.mark.browser
def test_a_browser_draws_the_bars_the_marks_and_the_map(cli, trace):
    chromium = shutil.which("chromium") or pytest.skip("there is no chromium")
    cli("steps", trace, "--report", trace / "steps.html")
    options = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    command = [chromium, *options, f"--user-data-dir={trace}/profile", f"{trace}/steps.html"]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    body = dom[dom.rindex("<body>") :]
    legend = re.findall(r'class="legendtext"[^>]*>([^<]*)<', body)
    assert {"compute", "slow rank", "RDMA, between nodes", "slow link"} <= set(legend)
    assert body.count('<g class="hm">') == 1

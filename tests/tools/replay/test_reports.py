import json
import re
import shutil
import subprocess

import pytest

HOSTILE = "</script><img src=x onerror=alert(1)><b>%{y}"
WORK = {
    "jobs": [{"name": HOSTILE, "duration": "5m", "count": 2, "deadline": 1}],
    "faults": [{"kind": "stockout", "pool": HOSTILE, "for": "1m"}],
}


@pytest.fixture
def hostile_files(write_cluster, folder):
    write_cluster({HOSTILE: {"CPU": 1}})
    (folder / "work.json").write_text(json.dumps(WORK))


def body_in_chromium(path):
    """The page's body once its scripts have run, without those scripts."""
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path.parent}/profile"]
    shown = subprocess.run(
        [chromium, *options, "--enable-logging=stderr", "--dump-dom", path.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    # The page's errors, which include anything that it tried to load.
    assert re.findall(r"CONSOLE.*source: file:.*", shown.stderr) == []
    body = shown.stdout.rpartition("<body>")[2]
    return re.sub(r"<script.*?</script>", "", body, flags=re.DOTALL)


@pytest.mark.usefixtures("hostile_files")
def test_names_stay_text_in_the_report(cli, folder):
    cli("run", "cluster.yaml", "work.json", "--report", "run.html")
    body = (folder / "run.html").read_text().rpartition("<body>")[2]
    assert "&lt;/script&gt;&lt;img" in body
    assert "<img" not in body
    assert body.count("</script>") == body.count("<script") == 1
    for heading in ("Cost", "Faults and failures", "reasons", "Longest waits", "missed deadlines"):
        assert f"{heading}</h2>" in body


@pytest.mark.browser
@pytest.mark.usefixtures("hostile_files")
def test_chromium_draws_the_timeline_offline(cli, folder):
    cli("run", "cluster.yaml", "work.json", "--report", "run.html")
    body = body_in_chromium(folder / "run.html")
    legend = re.findall(r'class="legendtext"[^>]*>([^<]*)', body)
    assert legend[0] == HOSTILE.replace("<", "&lt;").replace(">", "&gt;")
    assert {"booting", "busy", "idle", "fault", "autoscaler's reason"} <= set(legend)
    assert len(re.findall(r'class="y3tick"', body)) == 3  # a lane for the head and each worker
    assert "<img" not in body


@pytest.mark.browser
@pytest.mark.usefixtures("hostile_files")
def test_chromium_draws_a_point_for_each_row_of_a_comparison(cli, folder):
    settings = ("--set", "idle_timeout_minutes=1,10")
    cli("compare", "cluster.yaml", "--workload", "work.json", *settings, "--report", "rows.html")
    legend = re.findall(r'class="legendtext"[^>]*>([^<]*)', body_in_chromium(folder / "rows.html"))
    assert legend == ["idle_timeout_minutes=1", "idle_timeout_minutes=10"]


def test_pytest_writes_a_report_for_each_cluster(pytester):
    pytester.makepyfile(
        test_scale="""
        import time
        import pytest
        import ray
        from fakecluster import Pool

        @pytest.mark.fakecluster(pools=[Pool("cpu", usd_per_hour=60)], autoscaler=["v1", "v2"])
        def test_up(fake_cluster):
            ray.get(ray.remote(lambda: time.sleep(600)).remote())
            assert fake_cluster.autoscaler == "v1"

        def test_without_a_cluster():
            assert True
        """
    )
    pytester.runpytest_subprocess("--fakecluster-report=out/new").assert_outcomes(2, failed=1)
    pages = sorted((pytester.path / "out/new").iterdir())
    assert [page.name[:24] for page in pages] == [f"test_scale.py_test_up_v{n}" for n in (1, 2)]
    for page in pages:
        assert re.search(
            r"<dd>1 of 1</dd>.*<dt>Cost without the head</dt><dd>\$10\.", page.read_text()
        )

import contextlib
import socket
import subprocess

import pytest
import requests
import yaml

pytestmark = pytest.mark.prometheus
LINT_ONLY = 3  # promtool's exit code when it could parse everything; 1 is for a parse error


def promtool(text):
    command = ["promtool", "check", "metrics"]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("autoscaler", ["v1", "v2"])
def test_promtool_parses_the_endpoint(up, launcher, eventually, autoscaler):
    file = launcher({'odd "pool" \\': {"min_workers": 1}})
    url = up(file, "--autoscaler", autoscaler, "--speed", 100).metrics_url
    text = eventually(lambda: "odd" in (page := requests.get(url, timeout=30).text) and page)

    result = promtool(text)
    assert result.returncode in (0, LINT_ONLY), result.stderr
    # Ray names its labels SessionName and NodeType, and we serve them as they are.
    assert [line for line in result.stderr.splitlines() if "camelCase" not in line] == []
    assert promtool(text + "not a metric\n").returncode == 1


def test_prometheus_sees_the_cluster_grow(up, cli, eventually, examples, tmp_path):
    target = up(examples / "raycluster.yaml", "--speed", 100).metrics_url.split("/")[2]
    job = {"job_name": "up", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def value_of(query):
        with contextlib.suppress(requests.RequestException, LookupError):  # it is starting
            answer = requests.get(f"http://{address}/api/v1/query", {"query": query}, timeout=30)
            return float(answer.json()["data"]["result"][0]["value"][1])

    command = [
        "prometheus",
        f"--config.file={tmp_path / 'prometheus.yml'}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(command) as prometheus:
        try:
            gpu_nodes = 'autoscaler_active_nodes{NodeType="gpu"}'
            assert eventually(lambda: value_of("up")) == 1
            assert not value_of(gpu_nodes)
            cli("submit", "--task", "GPU=1", "--count", 3, "--for", "30d")
            eventually(lambda: value_of(gpu_nodes) == 3)
        finally:
            prometheus.kill()

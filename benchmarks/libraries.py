"""The libraries' contract tests, simulated and on real Ray, and what declared traffic costs.

Each figure is of a whole pytest or fakecluster process. No default is changed.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
SUITES = [f"tests/contract/test_{name}.py" for name in ("serve", "data", "train", "tune")]
SERVICE = str(ROOT / "examples" / "serve" / "service.yaml")
HOUR = {
    "deployment": "Ranker",
    "latency": "200ms",
    "until": "1h",
    "traffic": [{"at": "0s", "rps": 15}, {"at": "20m", "rps": 54}, {"at": "40m", "rps": 15}],
}


def timed(*arguments: str) -> tuple[float, str]:
    started_s = time.monotonic()
    command = [sys.executable, "-m", *arguments]
    printed = subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL)
    return time.monotonic() - started_s, printed


def tests(suites: list[str], folder: Path) -> None:
    rows = []
    for backend in ("simulated", "real"):
        report = folder / f"{backend}.xml"
        flags = ["--fakecluster", f"--fakecluster-backend={backend}", f"--junitxml={report}"]
        whole_s, _ = timed("pytest", *flags, *suites)
        cases = [float(case.attrib["time"]) for case in ElementTree.parse(report).iter("testcase")]
        rows.append((backend, len(cases), sum(cases), whole_s))
    rows.append(("real / simulated", None, rows[1][2] / rows[0][2], rows[1][3] / rows[0][3]))
    print(tabulate(rows, ("", "Tests", "In tests (s)", "Whole process (s)"), floatfmt=".1f"))


def traffic(folder: Path) -> None:
    (folder / "hour.json").write_text(json.dumps({"serve": [HOUR]}))
    spike = str(ROOT / "examples" / "serve" / "spike.yaml")
    crowded = [spike, "--set", "Ranker.max_ongoing_requests=3"]
    runs = {
        "an hour": [str(folder / "hour.json")],
        "the example": [spike],
        "the example, --exact": [spike, "--exact"],
        "with 3 slots a replica": crowded,
        "with 3 slots a replica, --exact": [*crowded, "--exact"],
    }
    rows = []
    for name, arguments in runs.items():
        seconds, printed = timed("fakecluster", "run", SERVICE, *arguments, "--json")
        summary = json.loads(printed)
        served = summary["serve"]["Ranker"]
        figures = (served["requests"], served["peak_replicas"], *served["latency_s"].values())
        rows.append((name, seconds, *figures, summary["node_seconds"]["cpu"]))
    headings = ("", "Seconds", "Requests", "Replicas", "p50", "p95", "max", "Node-seconds")
    print(tabulate(rows, headings, floatfmt=".1f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("tests", "traffic"), help="`tests` starts real Ray")
    parser.add_argument("suites", nargs="*", default=SUITES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.part == "tests":
            tests(options.suites, Path(folder))
        else:
            traffic(Path(folder))


if __name__ == "__main__":
    main()

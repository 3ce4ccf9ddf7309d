"""Runs `fakecluster recommend` beside a grid of `compare`, and prints a row for each workload.

The week and the Alibaba trace are not ours, and are read from --data.
"""

import argparse
import json
import math
import pathlib
import resource
import subprocess
import sys
import time

from fakecluster.analysis.expectations import parse_expectation

ROOT = pathlib.Path(__file__).parent.parent.resolve()
SCALING = "Ranker.autoscaling_config"


def cases(data):
    """For each: the cluster, the workload, the options, the expectations and the grid."""
    week, trace, serve = data / "cases/week", data / "data/arrivals", ROOT / "examples/serve"
    day = "--from 130d --until 131d --boot 90s --price cpu=2.5 --price gpu=25"
    return {
        "week": (
            *(week / "cluster.yaml", week / "week.csv"),
            [
                f"--price={week / 'prices.yaml'}",
            ],
            ["wait.p95<5m"],
            {
                "autoscalerOptions.idleTimeoutSeconds": [5, 60, 300],
                "gpu.min_workers": [0, 1],
                "gpu.max_workers": [8, 16],
                "cpu.max_workers": [3, 10],
            },
        ),
        "alibaba": (
            *(trace / "cluster.yaml", trace / "openb_pod_list_default.csv"),
            day.split(),
            ["wait.p95<1m", "mean_wait<2s"],
            {
                "available_node_types.gpu.idle_timeout_s": [5, 60, 180, 300, 600, 1200, 1800, 3600],
                "available_node_types.cpu.idle_timeout_s": [5, 600, 1800, 7200],
                "gpu.min_workers": [0, 1, 2, 3],
                "cpu.min_workers": [0, 1],
            },
        ),
        "serve": (
            *(serve / "service.yaml", serve / "spike.yaml"),
            ["--price=cpu=1"],
            ["serve.Ranker.latency.p95<3s"],
            {
                f"{SCALING}.min_replicas": [1, 2],
                f"{SCALING}.max_replicas": [2, 6],
                f"{SCALING}.target_ongoing_requests": [2, 4, 7],
                f"{SCALING}.upscale_delay_s": [0, 30],
                f"{SCALING}.downscale_delay_s": [5, 60],
                "autoscalerOptions.idleTimeoutSeconds": [5, 60],
            },
        ),
    }


def fakecluster(*arguments):
    """Its JSON, and the seconds of wall time and of CPU that it took."""

    def cpu_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = time.perf_counter(), cpu_s()
    command = [sys.executable, "-m", "fakecluster", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout), time.perf_counter() - began[0], cpu_s() - began[1]


def rows(name, cluster, workload, options, expectations, grid):
    """The grid's best need only meet the expectation on the one sample."""
    axes = [f"--set={key}={','.join(map(str, values))}" for key, values in grid.items()]
    points, _, _ = fakecluster("compare", cluster, "--workload", workload, *options, *axes)
    for text in expectations:
        expectation = parse_expectation(text, (), points[0].get("serve", ()))
        met = (each for each in points if not (each["failure"] or expectation.complaint(each)))
        least = min((each["cost_usd"] for each in met), default=math.nan)
        command = ("recommend", cluster, workload, *options, "--expect", text)
        advice, wall_s, cpu_s = fakecluster(*command)
        cost, unseen = advice["best"]["cost_usd"], advice["unseen"] or {"held": 0, "samples": 0}
        print({x["name"]: x["best"] for x in advice["settings"]}, advice["notes"], file=sys.stderr)
        yield (
            f"{name}, {text}",
            f"${cost:,.2f} in {advice['runs']} runs, {wall_s:.0f} s ({cpu_s:.0f} s of CPU)",
            f"${least:,.2f} in {len(points)} runs",
            f"{cost / least - 1:+.1%}",
            f"{unseen['held']} of {unseen['samples']}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="some of week, alibaba and serve (default: all)")
    parser.add_argument("--data", type=pathlib.Path, default=ROOT.parent / "shared")
    chosen = parser.parse_args()
    print("| Workload | recommend | Grid | Cost | Held on unseen samples |\n|---|---|---|---|---|")
    for name, case in cases(chosen.data).items():
        if name in chosen.names or not chosen.names:
            for cells in rows(name, *case):
                print("| " + " | ".join(cells) + " |", flush=True)

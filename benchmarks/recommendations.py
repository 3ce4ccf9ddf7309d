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

ROOT = pathlib.Path(__file__).parent.parent.resolve()
SCALING = "Ranker.autoscaling_config"


def cases(data):
    """For each: the cluster, the workload, the options of both commands, and the grid."""
    week, trace, serve = data / "cases/week", data / "data/arrivals", ROOT / "examples/serve"
    day = "--from 130d --until 131d --boot 90s --price cpu=2.5 --price gpu=25"
    return {
        "week": (
            *(week / "cluster.yaml", week / "week.csv"),
            [f"--price={week / 'prices.yaml'}", "--expect=wait.p95<5m"],
            {
                "autoscalerOptions.idleTimeoutSeconds": [5, 30, 60, 300],
                "gpu.min_workers": [0, 1],
                "gpu.max_workers": [8, 12, 16],
                "cpu.max_workers": [3, 10],
            },
        ),
        "alibaba": (
            *(trace / "cluster.yaml", trace / "openb_pod_list_default.csv"),
            [*day.split(), "--expect=mean_wait<2s"],
            {
                "available_node_types.gpu.idle_timeout_s": [5, 60, 180, 300, 600, 1200, 1800, 3600],
                "available_node_types.cpu.idle_timeout_s": [5, 600, 1800, 7200],
                "gpu.min_workers": [0, 1, 2, 3],
                "cpu.min_workers": [0, 1],
            },
        ),
        "serve": (
            *(serve / "service.yaml", serve / "spike.yaml"),
            ["--price=cpu=1", "--expect=serve.Ranker.latency.p95<3s"],
            {
                f"{SCALING}.min_replicas": [1, 2],
                f"{SCALING}.max_replicas": [2, 4, 6],
                f"{SCALING}.target_ongoing_requests": [1, 2, 4],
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


def row(name, cluster, workload, options, grid):
    advice, wall_s, cpu_s = fakecluster("recommend", cluster, workload, *options)
    axes = [f"--set={key}={','.join(map(str, values))}" for key, values in grid.items()]
    rows, _, _ = fakecluster("compare", cluster, "--workload", workload, *options, *axes)
    met = (each for each in rows if not (each["failure"] or each["unmet_expectations"]))
    least = min((each["cost_usd"] for each in met), default=math.nan)
    cost, unseen = advice["best"]["cost_usd"], advice["unseen"] or {"held": 0, "samples": 0}
    changes = {each["name"]: each["best"] for each in advice["settings"]}
    print(name, changes, file=sys.stderr)
    return (
        name,
        f"${cost:,.2f} in {advice['runs']} runs, {wall_s:.0f} s ({cpu_s:.0f} s of CPU)",
        f"${least:,.2f} in {len(rows)} runs",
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
            print("| " + " | ".join(row(name, *case)) + " |", flush=True)

"""How right declared traffic is: beside queueing theory, beside --exact and beside real Serve."""

import argparse
import asyncio
import heapq
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from fakecluster.analysis.summary import percentile
from fakecluster.formats.run_file import read_run
from fakecluster.formats.workloads import read_workload
from fakecluster.spec.chance import Rate

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples" / "serve"
AZURE = "data/requests/AzureLLMInferenceTrace_code.csv"
NO_BACKOFF = {f"RAY_SERVE_ROUTER_RETRY_{name}_BACKOFF_S": "0.005" for name in ("INITIAL", "MAX")}


def simulate(folder, service, entry, *flags, variables=None):
    """The summary and the record of one run."""
    work, saved = folder / "work.json", folder / "run.json"
    work.write_text(json.dumps({"serve": [{"deployment": "Ranker", **entry}]}))
    command = [sys.executable, "-m", "fakecluster", "run", service, work, *flags]
    printed = subprocess.check_output(
        [*command, "--json", "--save", saved],
        env=os.environ | (variables or {}),
        stderr=subprocess.DEVNULL,
    )
    return json.loads(printed), read_run(saved).serve[0]


def on_one_node(folder, **options):
    """The path of a RayService whose head has room for every replica."""
    application = {
        "name": "a",
        "import_path": "a:a",
        "deployments": [{"name": "Ranker", **options}],
    }
    head = {"containers": [{"name": "head", "resources": {"limits": {"cpu": 32}}}]}
    spec = {
        "serveConfigV2": json.dumps({"applications": [application]}),
        "rayClusterConfig": {"headGroupSpec": {"template": {"spec": head}}},
    }
    manifest = {"apiVersion": "ray.io/v1", "kind": "RayService", "metadata": {"name": "s"}}
    (folder / "service.json").write_text(json.dumps(manifest | {"spec": spec}))
    return folder / "service.json"


def logged(folder, requests):
    """The entry for requests that are pairs of an arrival and a latency."""
    rows = (f"{at_s:.6f},{latency_s:.6f}" for at_s, latency_s in requests)
    (folder / "log.csv").write_text("\n".join(["timestamp,latency_s", *rows]))
    return {"traffic": "log.csv"}


def plain_queue(requests, places):
    """The latencies if each request takes the first place to come free."""
    free_s = [0.0] * places
    for at_s, latency_s in requests:
        heapq.heapreplace(free_s, end_s := max(at_s, free_s[0]) + latency_s)
        yield end_s - at_s


def p50_and_p95(latencies_s):
    ordered = sorted(latencies_s)
    return f"{percentile(ordered, 50):.2f} / {percentile(ordered, 95):.2f}"


def queues(folder, options):
    chance, cases = random.Random(0), {}
    for load in (0.5, 0.8, 0.9):
        times_s = list(Rate(((0, 4 * load),), 3600).times_s(chance))
        cases[f"M/D/4 at {load:.0%}"] = [(s, 1) for s in times_s], 4, 1
        cases[f"M/M/4 at {load:.0%}"] = [(s, chance.expovariate(1)) for s in times_s], 4, 1
    if (trace := options.data / AZURE).exists():
        entry = {"deployment": "Ranker", "latency": 2, "traffic": str(trace)}
        (folder / "azure.json").write_text(json.dumps({"serve": [entry]}))
        times_s = read_workload(folder / "azure.json").traffic[0].arrivals.times_s
        for replicas, places in ((3, 8), (24, 1)):
            cases[f"Azure on {replicas} x {places}"] = [(s, 2) for s in times_s], replicas, places
    yield "p50 / p95", "Plain queue", "fakecluster", "With the router's sleeps cut to 5 ms"
    for name, (requests, replicas, places) in cases.items():
        service = on_one_node(folder, num_replicas=replicas, max_ongoing_requests=places)
        entry = logged(folder, requests)
        runs = (simulate(folder, service, entry, variables=x)[1] for x in (None, NO_BACKOFF))
        cells = ("{p50:.2f} / {p95:.2f}".format(**each.latency_s) for each in runs)
        yield name, p50_and_p95(plain_queue(requests, replicas * places)), *cells


def exact(folder, _):
    steps = [{"rps": 0.5}, {"at": "30s", "rps": 3.5}, {"at": "150s", "rps": 0.5}]
    entry = {"latency": "2s", "startup": "10s", "until": "4m", "traffic": steps}
    yield "Places a replica", "p95", "With --exact", "Node-seconds", "With --exact"
    for places in (12, 5, 2):
        flags = "--boot", "30s", "--set", f"Ranker.max_ongoing_requests={places}"
        runs = [
            simulate(folder, EXAMPLE / "service.yaml", entry, *flags, *more)
            for more in ((), ("--exact",))
        ]
        times_s = (served.latency_s["p95"] for _, served in runs)
        yield places, *times_s, *(summary["node_seconds"]["cpu"] for summary, _ in runs)


def spike(folder, _):
    scaling = {"min_replicas": 1, "max_replicas": 3, "target_ongoing_requests": 3}
    scaling |= {"upscale_delay_s": 10, "downscale_delay_s": 15}
    scaling |= {"metrics_interval_s": 2, "look_back_period_s": 10}
    options = {"max_ongoing_requests": 4, "autoscaling_config": scaling}
    rate = Rate(((0, 0.4), (15, 4), (60, 0.4)), 120)
    requests = [(at_s, 2) for at_s in rate.times_s(random.Random(0))]
    latencies_s, replicas, startup_s = on_real_serve(options, requests)
    entry = logged(folder, requests) | {"startup": startup_s, "until": rate.until_s}
    _, served = simulate(folder, on_one_node(folder, **options), entry)
    start_s = served.rps[1][0]
    ours = [(max(at_s - start_s, 0), count) for at_s, count in served.replicas[1:-1]]

    def listed(changes):
        return ", ".join(f"{count} at {at_s:.0f}s" for at_s, count in changes)

    yield f"A replica starts in {startup_s:.1f} s", "p50 / p95", "Replicas"
    yield "Real Serve", p50_and_p95(latencies_s), listed(replicas)
    yield "fakecluster", "{p50:.2f} / {p95:.2f}".format(**served.latency_s), listed(ours)


def backlog(folder, _):
    """Whether the router really leaves replicas idle while requests wait."""
    options = {"num_replicas": 4, "max_ongoing_requests": 1}
    requests = [(at_s, 1) for at_s in Rate(((0, 20),), 7).times_s(random.Random(0))]
    yield f"{len(requests)} requests in 7 s", "p50 / p95"
    yield "Plain queue", p50_and_p95(plain_queue(requests, 4))
    yield "Real Serve", p50_and_p95(on_real_serve(options, requests)[0])
    for flags in ((), ("--exact",)):
        _, served = simulate(
            folder, on_one_node(folder, **options), logged(folder, requests), *flags
        )
        yield " ".join(("fakecluster", *flags)), "{p50:.2f} / {p95:.2f}".format(**served.latency_s)


def on_real_serve(options, requests):
    """The latencies, each change in the number of replicas, and how long one took to start."""
    import ray
    from ray import serve

    @serve.deployment(**options, logging_config={"enable_access_log": False})
    async def ranker(latency_s):
        await asyncio.sleep(latency_s)

    replicas, starting_s, startups_s = [], None, []

    async def send(at_s, latency_s):
        await asyncio.sleep(began_s + at_s - time.monotonic())
        await handle.remote(latency_s)
        return time.monotonic() - began_s - at_s

    async def watch():
        nonlocal starting_s
        while (now_s := time.monotonic() - began_s) < requests[-1][0] + 5:
            status = await asyncio.to_thread(serve.status)
            states = status.applications["default"].deployments["ranker"].replica_states
            if not replicas or states.get("RUNNING", 0) != replicas[-1][1]:
                replicas.append((now_s, states.get("RUNNING", 0)))
            if states.get("STARTING"):
                starting_s = starting_s or now_s
            elif starting_s:
                startups_s.append(now_s - starting_s)
                starting_s = None
            await asyncio.sleep(0.5)

    async def play():
        return (await asyncio.gather(watch(), *(send(*each) for each in requests)))[1:]

    ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False)
    try:
        serve.start(proxy_location="Disabled")
        handle, began_s = serve.run(ranker.bind(), route_prefix=None), time.monotonic()
        return asyncio.run(play()), replicas, statistics.mean(startups_s or [0])
    finally:
        serve.shutdown()
        ray.shutdown()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (queues, exact, spike, backlog)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, help="the last two start real Ray")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = list(parts[arguments.part](Path(name), arguments))
    print(tabulate(rows, "firstrow", floatfmt=".2f"))

"""Clusters and workloads that keep v2 busy, as files. Each has Ray's default launch limits."""

import json
import random


def cluster(cpus, max_workers):
    head = {"resources": {"CPU": 0}, "node_config": {}}
    worker = {"resources": {"CPU": cpus}, "node_config": {}, "max_workers": max_workers}
    return {
        "cluster_name": "busy",
        "provider": {"type": "aws", "region": "us-east-1"},
        "max_workers": max_workers,
        "head_node_type": "head",
        "available_node_types": {"head": head, "cpu": worker},
    }


def queue(count):
    minutes = random.Random(0).uniform
    jobs = [{"name": f"j{n}", "duration": round(60 * minutes(1, 10))} for n in range(count)]
    return cluster(16, 10), {"jobs": jobs}


def climb(nodes):
    return cluster(1, nodes), {"jobs": [{"name": "j", "duration": "30m", "count": nodes}]}


def short_jobs(count):
    """Two days in which most jobs find no node left, and wait for a boot."""
    dice = random.Random(0)
    jobs = [
        {"name": f"j{n}", "at": round(at), "duration": dice.randint(60, 300), "cpus": 4}
        for n, at in enumerate(sorted(dice.uniform(0, 2 * 86400) for _ in range(count)))
    ]
    return cluster(4, 10) | {"idle_timeout_minutes": 1}, {"jobs": jobs}


def stockout(minutes):
    fault = {"kind": "stockout", "pool": "cpu", "for": f"{minutes}m"}
    return cluster(4, 2), {"jobs": [{"name": "j", "duration": "1m"}], "faults": [fault]}


def shapes(count):
    jobs = [
        {"name": f"j{n}", "cpus": 1 + n / 10_000, "duration": 60 + n % 540} for n in range(count)
    ]
    return cluster(16, 10), {"jobs": jobs}


def write(folder, files):
    """Returns the arguments of `fakecluster run` for them."""
    paths = folder / "cluster.yaml", folder / "work.yaml"
    for path, content in zip(paths, files, strict=True):
        path.write_text(json.dumps(content))
    return ["run", *paths, "--autoscaler", "v2"]

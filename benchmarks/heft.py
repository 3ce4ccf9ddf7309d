"""Time our HEFT beside anrg-saga's, and check that they give the same makespans.

    pip install anrg-saga
    python benchmarks/heft.py [WFFORMAT_FILE]...

Without files it generates workflows. Ours is timed from the Workload, with its checks; anrg-saga
from a TaskGraph that is already built. Each figure is the least CPU time of several runs.
"""

import argparse
import itertools
import logging
import sys
import time
from pathlib import Path

from fakecluster.errors import InputError
from fakecluster.scheduling.workflows import Centre, System, Vm, heft, read_wfformat
from fakecluster.scheduling.workflows.generator import generate
from fakecluster.sim.kernel.random_streams import stream

try:
    from saga import Network, TaskGraph
    from saga.schedulers.cpop import upward_rank
    from saga.schedulers.heft import HeftScheduler
except ImportError:
    sys.exit("This benchmark needs its peer: pip install anrg-saga")

SPEEDS = (1, 1.5, 2, 3)
BYTES_PER_S = 125e6
TOLERANCE_S = 0.001


def time_ours(workflow):
    vms = [Vm(speed, power_kw=1) for speed in SPEEDS]
    system = System([Centre("only", vms, [0.1])], within_bytes_per_s=BYTES_PER_S)
    began = time.process_time()
    makespan_s = max(placement.finish_s for placement in heft(workflow, system))
    return time.process_time() - began, makespan_s


def time_saga(workflow):
    nodes = {f"vm{number}": speed for number, speed in enumerate(SPEEDS)}
    links = [(*pair, BYTES_PER_S) for pair in itertools.combinations(nodes, 2)]
    network = Network.create(nodes.items(), links)
    graph = TaskGraph.create(
        [(job.name, job.duration_s) for job in workflow.jobs],
        [(need, job.name, job.input_bytes[need]) for job in workflow.jobs for need in job.needs],
    )
    upward_rank.cache_clear()  # or a repeat would skip the ranking
    began = time.process_time()
    makespan_s = HeftScheduler().schedule(network, graph).makespan
    return time.process_time() - began, makespan_s


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # anrg-saga announces each entry or exit task that it adds
    try:
        workflows = {file.name: read_wfformat(file) for file in options.files}
    except InputError as error:
        parser.exit(2, f"{error}\n")
    workflows = workflows or {
        f"generated, at most {size}": generate(stream(size, "benchmark"), size)
        for size in (30, 100, 300, 1000)
    }
    print(f"{'Workflow':50} Tasks  Makespan s    saga's s  Ours ms  saga ms")
    ours_total = saga_total = differing = 0
    for name, workflow in workflows.items():
        ours_s, makespan_s = min(time_ours(workflow) for _ in range(options.repeats))
        saga_s, saga_makespan_s = min(time_saga(workflow) for _ in range(options.repeats))
        ours_total, saga_total = ours_total + ours_s, saga_total + saga_s
        differing += abs(makespan_s - saga_makespan_s) > TOLERANCE_S
        print(
            f"{name:50} {len(workflow.jobs):5} {makespan_s:11.3f} {saga_makespan_s:11.3f}"
            f" {ours_s * 1000:8.2f} {saga_s * 1000:8.2f}"
        )
    print(
        f"In all: ours {ours_total * 1000:.1f} ms, anrg-saga {saga_total * 1000:.1f} ms, "
        f"a ratio of {saga_total / ours_total:.1f}. Makespans that differ: {differing}."
    )
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())

"""Measures each row of docs/performance.md beside its baseline, and prints the table.

Ray's end-to-end test file and the Alibaba trace are not ours, and are read from --data.
"""

import argparse
import itertools
import json
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

HERE = pathlib.Path(__file__).parent.resolve()
VERSIONS = ("v1", "v2")
NOT_ASKED = "not asked for"
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": str(HERE),
    "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
}


def run(*arguments, folder=None):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")


def case(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        result = pathlib.Path(folder, "result.json")
        run(HERE / "cases.py", result, *arguments)
        return json.loads(result.read_text())


def compared(baseline, ours, unit, word="faster"):
    """The cells for the baseline and the ratio."""
    if baseline is None:
        return NOT_ASKED, ""
    return f"{baseline:,.3g} {unit}", f"{baseline / ours:,.1f} times {word}"


def sameness(first, second):
    return "same actions" if first["actions"] == second["actions"] else "DIFFERENT ACTIONS"


def end_to_end(options):
    [source] = options.data.glob("seeds/004_*.txt")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(source, pathlib.Path(folder, "test_e2e.py"))

        def timed(*flags, repeats=1):
            times = []
            for _ in range(repeats):
                began = time.perf_counter()
                run("-m", "pytest", "-q", *flags, folder=folder)
                times.append(time.perf_counter() - began)
            return statistics.median(times)

        ours_s = timed("--fakecluster", repeats=5)
        collect_s = timed("--collect-only", repeats=5)
        tool_flags = ("-p", "no:fakecluster.pytest_plugin", "-p", "rays_tool", "--timeout=120")
        tool_s = timed(*tool_flags) if options.rays_tool else None
        real_s = timed("--fakecluster", "--fakecluster-backend=real") if options.real else None
    ours = f"{ours_s:.2f} s"
    yield "Ray's end-to-end file, against Ray's tool", ours, *compared(tool_s, ours_s, "s")
    ratio = f"{ours_s / collect_s:.2f} times as long"
    yield "The same, against collecting it", ours, f"{collect_s:.2f} s", ratio
    if real_s:
        yield "The same on the real backend", f"{real_s:.1f} s", *compared(tool_s, real_s, "s")


def warm_test(options):
    tool_s = case("warm_test_on_rays_tool") if options.rays_tool else None
    for version in VERSIONS:
        ours_s = case("warm_test", version)
        name = f"One more scale-up test, {version}"
        yield name, f"{ours_s * 1000:.0f} ms", *compared(tool_s, ours_s, "s")


def memory(options):
    tool_mib = case("memory_per_node_on_rays_tool") / 2**20 if options.rays_tool else None
    for version in VERSIONS:
        ours_mib = case("memory_per_node", version) / 2**20
        name = f"Memory per idle node, {version}"
        yield name, f"{ours_mib * 1024:.0f} KiB", *compared(tool_mib, ours_mib, "MiB", "less")


def thousand_nodes(options):
    for work, version in itertools.product(("jobs", "tasks"), VERSIONS):
        runs = [case("thousand_nodes", version, work).values() for _ in range(3)]
        ray_s, ours_s = map(statistics.median, zip(*runs, strict=True))
        name = f"0 to 1,000 nodes and back, with {work}, {version}"
        yield name, f"{ours_s:.2f} s", f"{ray_s:.2f} s in Ray", f"adds {ours_s / ray_s:.0%}"


def quiet_day(options):
    for version in VERSIONS:
        quick, exact = (case("quiet_day", version, mode) for mode in ("skipping", "exact"))
        baseline, ratio = compared(exact["cpu_s"], quick["cpu_s"], "s")
        name = f"24 quiet hours on 10 busy nodes, {version}"
        yield name, f"{quick['cpu_s']:.2f} s", baseline, f"{ratio}, {sameness(quick, exact)}"


def trace(options):
    folder = options.data / "data" / "arrivals"
    quick, sampled = (case("trace", folder, mode) for mode in ("skipping", "sampled"))
    ours = f"{sampled['cpu_s']:.0f} s, {quick['peak_bytes'] / 2**20:.0f} MiB"
    ratio = (
        f"{sampled['exact_cpu_s'] / sampled['cpu_s']:.0f} times faster, {sameness(quick, sampled)}"
    )
    yield "The Alibaba trace from day 114, v2", ours, f"{sampled['exact_cpu_s']:,.0f} s", ratio


def tasks(options):
    few_s, many_s = (case("no_op_tasks", "simulated", count) for count in (10_000, 100_000))
    real_s = case("no_op_tasks", "real", 100_000) if options.real else None
    ours = f"{many_s:.1f} s"
    yield "100,000 no-op tasks, against real Ray", ours, *compared(real_s, many_s, "s")
    yield "The same, against 10,000", ours, f"{few_s:.2f} s", f"{many_s / few_s:.1f} times the cost"
    wide_s = case("no_op_tasks", "simulated", 10_000, 1000)
    ratio = f"{wide_s / few_s:.1f} times the cost"
    yield (
        "10,000 tasks on 1,000 nodes, against one node",
        f"{wide_s:.2f} s",
        f"{few_s:.2f} s",
        ratio,
    )


ROWS = {
    row.__name__: row
    for row in (end_to_end, warm_test, memory, thousand_nodes, quiet_day, trace, tasks)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(ROWS)} (default: all)")
    parser.add_argument("--data", type=pathlib.Path, default=HERE.parent.parent / "shared")
    parser.add_argument("--real", action="store_true", help="also start real Ray, on loopback")
    parser.add_argument(
        "--rays-tool",
        action="store_true",
        help="also run Ray's own fake cluster. It runs `ray stop --force`, which ends every Ray "
        "on the machine, and asks cloud metadata addresses where it is",
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    print("| Work | fakecluster | Baseline | Result |\n|---|---|---|---|", flush=True)
    for name in options.rows or ROWS:
        if name in ("end_to_end", "trace") and not options.data.is_dir():
            print(f"{name} is left out: there is no {options.data}", file=sys.stderr)
            continue
        for cells in ROWS[name](options):
            print("| " + " | ".join(cells) + " |", flush=True)

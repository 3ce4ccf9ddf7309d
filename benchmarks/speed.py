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

import busy

HERE = pathlib.Path(__file__).parent.resolve()
VERSIONS = ("v1", "v2")
NOT_ASKED = "not asked for"
ENVIRONMENT = {
    **os.environ,
    "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
}


def run(*arguments, folder=None, tree=HERE.parent):
    """Runs Python with the fakecluster of `tree`. Returns seconds of wall time, and peak MiB."""
    command = [sys.executable, *map(str, arguments)]
    variables = {**ENVIRONMENT, "PYTHONPATH": f"{tree}{os.pathsep}{HERE}"}
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder or HERE, env=variables, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def case(*arguments, tree=HERE.parent):
    with tempfile.TemporaryDirectory() as folder:
        result = pathlib.Path(folder, "result.json")
        run(HERE / "cases.py", result, *arguments, tree=tree)
        return json.loads(result.read_text())


def replay(files, save=False, tree=HERE.parent):
    """Seconds for the whole process of `fakecluster run`, and the bytes that it saved."""
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        flags = ["--save", folder / "run.json"] * save
        seconds, _ = run("-m", "fakecluster", *busy.write(folder, files), *flags, tree=tree)
        return seconds, save and flags[1].stat().st_size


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

        def timed(*flags):
            return run("-m", "pytest", "-q", *flags, folder=folder)[0]

        pairs = [(timed("--fakecluster"), timed("--collect-only")) for _ in range(7)]
        ours_s, collect_s = map(statistics.median, zip(*pairs, strict=True))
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
        name = f"Memory per idle node, with no launch limits, {version}"
        yield name, f"{ours_mib * 1024:.0f} KiB", *compared(tool_mib, ours_mib, "MiB", "less")


def thousand_nodes(options):
    for work, version in itertools.product(("jobs", "tasks"), VERSIONS):
        runs = [case("thousand_nodes", version, work).values() for _ in range(3)]
        ray_s, ours_s = map(statistics.median, zip(*runs, strict=True))
        name = f"0 to 1,000 nodes and back, with {work} and no launch limits, {version}"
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


def busy_clusters(options):
    for name, files, size, grows in (
        ("2,500 queued jobs on ten nodes", busy.queue, 2500, True),
        ("0 to 250 nodes and back", busy.climb, 250, False),
        ("One job behind a 45-minute stockout", busy.stockout, 45, True),
    ):
        trees = HERE.parent, options.released
        pairs = [[tree and replay(files(size), tree=tree)[0] for tree in trees] for _ in range(3)]
        ours_s, old_s = (
            times[0] and statistics.median(times) for times in zip(*pairs, strict=True)
        )
        yield f"{name}, v2", f"{ours_s:.1f} s", *compared(old_s, ours_s, "s")
        if grows:
            long_s, _ = replay(files(10 * size))
            ratio = f"{long_s / ours_s:.1f} times the cost"
            yield "Ten times as much", f"{long_s:.1f} s", f"{ours_s:.1f} s", ratio
    ours_s = case("requested_nodes", 100)
    old_s = options.released and case("requested_nodes", 100, tree=options.released)
    yield "request_resources for 100 nodes, v2", f"{ours_s:.1f} s", *compared(old_s, ours_s, "s")
    few, many = (replay(busy.shapes(count), save=True) for count in (100, 1000))
    cells = (f"{seconds:.1f} s, {size / 1e6:.2f} MB" for seconds, size in (many, few))
    ratios = f"{many[0] / few[0]:.1f} times the time, {many[1] / few[1]:.1f} times the size"
    yield "1,000 shapes with --save, against 100", *cells, ratios


def long_workloads(options):
    """What a search runs many times, each as a whole process."""
    week = options.data / "cases" / "week"
    with tempfile.TemporaryDirectory() as folder:
        short = [*busy.write(pathlib.Path(folder), busy.short_jobs(380)), "--boot", "5m"]
        commands = {"Two days of 380 short jobs with 5-minute boots": short}
        if week.is_dir():
            commands["A week of 1,138 jobs"] = ["run", week / "cluster.yaml", week / "week.csv"]
        for name, arguments in commands.items():
            trees = HERE.parent, options.released
            ours, old = (x and run("-m", "fakecluster", *arguments, tree=x) for x in trees)
            cells = compared(old and old[0], ours[0], "s")
            yield f"{name}, v2", f"{ours[0]:.1f} s, {ours[1]:.0f} MiB", *cells


def growth(options):
    for name, work, count in (
        ("queued placement groups", "queued_groups", 100),
        ("tasks that each state their memory", "own_memory", 100),
        ("refs in a ray.wait loop", "wait_loop", 300),
    ):
        few_s, many_s = case("growth", work, count)
        cells = f"{many_s:.2f} s", f"{few_s:.2f} s", f"{many_s / few_s:.1f} times the cost"
        yield f"{10 * count:,} {name}, against {count}", *cells


def traffic(options):
    """The example service under three loads, each as a whole process."""
    service = HERE.parent / "examples" / "serve" / "service.yaml"

    def timed(latency, rates, each_s, tree=HERE.parent):
        steps = [{"at": number * each_s, "rps": rps} for number, rps in enumerate(rates)]
        entry = {"deployment": "Ranker", "latency": latency, "startup": "10s", "traffic": steps}
        with tempfile.TemporaryDirectory() as folder:
            work = pathlib.Path(folder, "work.json")
            work.write_text(json.dumps({"serve": [entry | {"until": len(rates) * each_s}]}))
            return run("-m", "fakecluster", "run", service, work, "--boot", "60s", tree=tree)

    for name, load in {
        "Three hours at 1 to 5 requests a second": ("2s", (1, 3, 5, 2, 4, 1), 1800),
        "An hour of 100,000 requests": ("200ms", (15, 54, 15), 1200),
    }.items():
        ours_s, _ = timed(*load)
        old_s = timed(*load, tree=options.released)[0] if options.released else None
        yield name, f"{ours_s:.1f} s", *compared(old_s, ours_s, "s")
    hour, day = (timed("2s", (1, 5, 3) * hours, 1200) for hours in (1, 24))
    cells = (f"{seconds:.1f} s, {mib:.0f} MiB" for seconds, mib in (day, hour))
    ratios = f"{day[0] / hour[0]:.1f} times the time, {day[1] / hour[1]:.2f} times the memory"
    yield "A day at 1 to 5 requests a second, against an hour", *cells, ratios


def against_release(options):
    """Each case of the other rows as a whole process, now and as released."""
    cases = [
        *((name, version) for name in ("warm_test", "memory_per_node") for version in VERSIONS),
        *(("thousand_nodes", version, work) for work in ("jobs", "tasks") for version in VERSIONS),
        *(("quiet_day", version, "skipping") for version in VERSIONS),
        ("no_op_tasks", "simulated", 100_000),
        ("no_op_tasks", "simulated", 10_000, 1000),
        ("actors", 1000),
        ("actors", 1000, "importing"),
        *[("trace", options.data / "data" / "arrivals", "skipping")] * options.data.is_dir(),
    ]
    for arguments in cases if options.released else ():
        pairs = [
            [
                run(HERE / "cases.py", os.devnull, *arguments, tree=tree)
                for tree in (HERE.parent, options.released)
            ]
            for _ in range(1 if arguments[0] == "trace" else 3)
        ]
        ours, old = map(min, zip(*pairs, strict=True))
        name = " ".join(str(each) for each in arguments if not isinstance(each, pathlib.Path))
        cells = (f"{seconds:.1f} s, {mib:.0f} MiB" for seconds, mib in (ours, old))
        yield (
            name,
            *cells,
            f"{ours[0] / old[0]:.0%} of the time, {ours[1] / old[1]:.0%} of the memory",
        )


ROWS = {
    row.__name__: row
    for row in (
        end_to_end,
        warm_test,
        memory,
        thousand_nodes,
        quiet_day,
        trace,
        tasks,
        busy_clusters,
        long_workloads,
        growth,
        traffic,
        against_release,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(ROWS)} (default: all)")
    parser.add_argument("--data", type=pathlib.Path, default=HERE.parent.parent / "shared")
    parser.add_argument(
        "--released",
        type=lambda path: pathlib.Path(path).resolve(),
        help="a checkout of the last release, as a further baseline",
    )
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

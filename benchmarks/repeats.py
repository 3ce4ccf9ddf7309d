"""Runs a seeded Tune, Data and Serve test many times, and counts the different results.

A result is the test's answer, its events and its virtual times. A seed should give exactly one.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import difflib
import functools
import os
import pprint
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tabulate import tabulate

from fakecluster import FakeCluster, Pool

SEED = 7
LINES_SHOWN = 30


def tune_test() -> object:
    from ray import tune

    def objective(config: dict[str, float]) -> None:
        for step in range(3):
            time.sleep(1 + config["rate"])
            tune.report({"score": step * config["rate"], "at": time.time()})

    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            objective,
            param_space={"rate": tune.uniform(0, 1)},
            tune_config=tune.TuneConfig(num_samples=4),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        return [(each.config, each.metrics["score"], each.metrics["at"]) for each in results]


def data_test() -> object:
    import ray.data

    def stamp(batch: dict[str, list[int]]) -> dict[str, object]:
        time.sleep(3)
        return {"id": batch["id"], "at": [time.time()] * len(batch["id"])}

    rows = ray.data.range(24, override_num_blocks=12).map_batches(stamp).take_all()
    return [(row["id"], row["at"]) for row in rows]


def serve_test() -> object:
    from ray import serve

    @serve.deployment(num_replicas=2)
    def slow() -> tuple[str, float]:
        time.sleep(0.5)
        return serve.get_replica_context().replica_tag, time.time()

    handle = serve.run(slow.bind())
    return [each.result() for each in [handle.remote() for _ in range(10)]]


TESTS = {"tune": tune_test, "data": data_test, "serve": serve_test}


def result_of(test: Callable[[], object]) -> str:
    pools = [Pool("cpu", cpus=2, max_workers=2, boot_s=20)]
    with FakeCluster(pools, idle_timeout_s=30, seed=SEED) as cluster:
        answer = test()
        ended_s = cluster.now
        cluster.advance(60)
        return pprint.pformat((answer, ended_s, list(cluster.events())), width=200)


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    """The shell that starts each loop ends at once, so that the loop is no child of the test.

    Each loop ends when its input is closed.
    """
    loop = "import select, sys\nwhile not select.select([sys.stdin], [], [], 0)[0]: pass"
    command = ["sh", "-c", 'exec 3<&0; "$0" -c "$1" <&3 &', sys.executable, loop]
    with contextlib.ExitStack() as stack:
        for _ in range(os.cpu_count() or 1):
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE)).wait()
        yield


@contextlib.contextmanager
def measuring_coverage() -> Iterator[None]:
    import coverage

    with coverage.Coverage(data_file=None, config_file=False, branch=True).collect():
        yield


@contextlib.contextmanager
def output_to(path: Path) -> Iterator[None]:
    with path.open("w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", metavar="TEST", help=f"any of {', '.join(TESTS)}")
    parser.add_argument("-n", "--runs", type=int, default=5, help="of each test (default: 5)")
    parser.add_argument("--busy", action="store_true", help="keep every core busy with other work")
    parser.add_argument("--coverage", action="store_true", help="measure coverage meanwhile")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="for Ray's output")
    options = parser.parse_args()
    if unknown := set(options.tests) - set(TESTS):
        parser.error(f"no such test: {', '.join(sorted(unknown))}")

    runs = {name: functools.partial(result_of, TESTS[name]) for name in options.tests or TESTS}
    with output_to(options.log), contextlib.ExitStack() as conditions:
        # The first run has neither condition, so that all the others are compared with a plain one.
        results = {name: collections.Counter([run()]) for name, run in runs.items()}
        if options.busy:
            conditions.enter_context(busy_cores())
        if options.coverage:
            conditions.enter_context(measuring_coverage())
        for _ in range(options.runs):
            for name, run in runs.items():
                results[name][run()] += 1

    rows = [(name, seen.total(), len(seen)) for name, seen in results.items()]
    print(tabulate(rows, ("Test", "Runs", "Different results")))
    for name, seen in results.items():
        if len(seen) > 1:
            first, second = (text.splitlines() for text, _ in seen.most_common(2))
            lines = list(difflib.unified_diff(first, second, n=0, lineterm=""))[2:LINES_SHOWN]
            print(f"\n{name}: {list(seen.values())} runs of each result", *lines, sep="\n")
    sys.exit(any(len(seen) > 1 for seen in results.values()))


if __name__ == "__main__":
    main()

"""Breaks one expression or undoes one fix of the installed Ray, and lists what a suite misses.

mutmut, Cosmic Ray and mutatest all write their changes to disk, so none of them can be used on an
installed package.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mutants import MODULES, Mutant, mutants_of
from regressions import Regression, regressions

from fakecluster.tools.replay.many import usable_cores

HERE = Path(__file__).resolve().parent
SUITE = HERE.parents[1] / "tests" / "autoscaler"
TEST_TIMEOUT_S = 20  # a change may make Ray loop for ever
NO_TESTS_COLLECTED = 5
CAUGHT, SURVIVED, NOT_REACHED = "caught", "survived", "not reached"


class Suite:
    """Without `by_reach`, each change gets the whole half, as a contributor would run it."""

    def __init__(self, arguments: list[str], folder: Path, by_reach: bool) -> None:
        self._arguments = arguments
        self._folder = folder
        self._by_reach = by_reach
        self._reach: dict[str, dict[str, list[str]]] = {}

    def run_unchanged(self, half: str) -> None:
        path = self._folder / f"{half}.json"
        run = self._pytest(half, "", f"--reach={path}", "--fakecluster-exact")
        if run.returncode != 0:
            sys.exit(f"The {half} half does not pass on Ray as it is:\n{run.stdout}{run.stderr}")
        self._reach[half] = json.loads(path.read_text())

    def verdict(self, mutant: Mutant | Regression) -> str:
        options = ["--exitfirst", f"--timeout={TEST_TIMEOUT_S}", "--timeout-method=thread"]
        if self._by_reach and mutant.statement_lines:
            reach = self._reach[mutant.half]
            keys = {f"{mutant.module}:{line}" for line in mutant.statement_lines} & reach.keys()
            if not keys:
                return NOT_REACHED
            tests = max((reach[key] for key in sorted(keys)), key=len)
            if len(tests) > 1:  # or it may be a line that runs once, at import
                listed = self._folder / f"{mutant.key}.json"
                listed.write_text(json.dumps(tests))
                options.append(f"--only={listed}")
        run = self._pytest(mutant.half, mutant.key, *options)
        if run.returncode == NO_TESTS_COLLECTED:
            sys.exit(f"pytest ran no test for {mutant}:\n{run.stdout}{run.stderr}")
        return CAUGHT if run.returncode else SURVIVED

    def _pytest(self, half: str, mutant: str, *options: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "in_pytest"]
        command += ["-p", "no:cacheprovider", f"--fakecluster-autoscaler={half}"]
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        variables = {**os.environ, "MUTANT": mutant, "PYTHONPATH": path}
        return subprocess.run(
            [*command, *options, *self._arguments], env=variables, capture_output=True, text=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--sample", type=int, metavar="N", help="try N random changes (default: all)")
    add("--regressions", action="store_true", help="undo real fixes instead; needs Ray 2.61")
    add("--seed", type=int, default=0)
    add("--match", default="", metavar="REGEX", help="only changes whose report line matches")
    add("--jobs", type=int, default=usable_cores())
    add("--whole-half", action="store_true", help="also run the tests that miss the changed line")
    add("pytest", nargs="*", default=[str(SUITE)], help="another suite's arguments, after --")
    options = parser.parse_args()

    changes = (mutant for module in MODULES for mutant in mutants_of(module))
    every: Iterable[Mutant | Regression] = regressions() if options.regressions else changes
    mutants = [mutant for mutant in every if re.search(options.match, str(mutant))]
    print(f"{len(mutants)} possible changes")
    if options.sample is not None:
        mutants = random.Random(options.seed).sample(mutants, min(options.sample, len(mutants)))
    mutants.sort(
        key=lambda mutant: (mutant.module, min(mutant.statement_lines, default=0), mutant.number)
    )

    verdicts: Counter[tuple[str, str]] = Counter()
    halves = sorted({mutant.half for mutant in mutants})
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        suite = Suite(options.pytest, Path(folder), by_reach=not options.whole_half)
        list(pool.map(suite.run_unchanged, halves))
        for mutant, verdict in zip(mutants, pool.map(suite.verdict, mutants), strict=True):
            verdicts[mutant.half, verdict] += 1
            if verdict != CAUGHT:
                print(f"{verdict:12} {mutant}", flush=True)
    for half in halves:
        counts = (f"{verdicts[half, each]} {each}" for each in (CAUGHT, SURVIVED, NOT_REACHED))
        print(f"{half}: {', '.join(counts)}")
    print(f"Caught {sum(verdicts[half, CAUGHT] for half in halves)} of {len(mutants)}.")


if __name__ == "__main__":
    main()

"""The libraries' contract tests, simulated and on real Ray.

Each figure is of a whole pytest process. No default is changed.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
SUITES = [f"tests/contract/test_{name}.py" for name in ("serve", "data", "train", "tune")]


def timed(*arguments: str) -> float:
    started_s = time.monotonic()
    command = [sys.executable, "-m", *arguments]
    subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL)
    return time.monotonic() - started_s


def tests(suites: list[str], folder: Path) -> None:
    rows = []
    for backend in ("simulated", "real"):
        report = folder / f"{backend}.xml"
        flags = ["--fakecluster", f"--fakecluster-backend={backend}", f"--junitxml={report}"]
        whole_s = timed("pytest", *flags, *suites)
        cases = [float(case.attrib["time"]) for case in ElementTree.parse(report).iter("testcase")]
        rows.append((backend, len(cases), sum(cases), whole_s))
    rows.append(("real / simulated", None, rows[1][2] / rows[0][2], rows[1][3] / rows[0][3]))
    print(tabulate(rows, ("", "Tests", "In tests (s)", "Whole process (s)"), floatfmt=".1f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES)
    with tempfile.TemporaryDirectory() as folder:
        tests(parser.parse_args().suites, Path(folder))


if __name__ == "__main__":
    main()

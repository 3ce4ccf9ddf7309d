"""Reads the JUnit reports of all jobs, and fails if a test ran in none of them.

    pytest --collect-only -q | python .ci/reports.py REPORT.xml...

It also names each test that failed in one job. `.ci/run` stops at a test that fails twice, so
these passed on their second run.
"""

import sys
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree


def junit_name(node_id: str) -> str:
    """`tests/test_a.py::test_b[1]` as a report spells it: `tests.test_a.test_b[1]`."""
    address, bracket, parameters = node_id.partition("[")
    return address.replace(".py::", ".").replace("::", ".").replace("/", ".") + bracket + parameters


def tests_that_ran(reports: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Yields the name of each test that was not skipped, and whether it failed."""
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            skip = case.find("skipped")
            if skip is None or skip.get("type") == "pytest.xfail":
                failed = any(child.tag in ("failure", "error") for child in case)
                yield f"{case.get('classname')}.{case.get('name')}", failed


def main(collected: list[str], reports: list[str]) -> int:
    results = set(tests_that_ran(reports))
    ran = {name for name, _ in results}
    tests = [line for line in collected if ".py::" in line.partition("[")[0] and line[0] != " "]
    # A module that skips itself as it is imported has no tests to list, only a line of `-rs`.
    never_ran = [line for line in collected if line.startswith("SKIPPED")]
    never_ran += [test for test in tests if junit_name(test) not in ran]
    failed_once = [test for test in tests if (junit_name(test), True) in results]
    for title, names in (("Needed a second run", failed_once), ("Ran in no job", never_ran)):
        print(f"{title}: {len(names)} of {len(tests)} tests", *names, sep="\n  ")
    return 1 if never_ran or not tests else 0


if __name__ == "__main__":
    sys.exit(main(sys.stdin.read().splitlines(), sys.argv[1:]))

"""`--fakecluster-report=DIR`: an HTML report of each simulated cluster that a test starts."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from fakecluster.backends.active import on_simulated_start

if TYPE_CHECKING:
    from fakecluster.record.run import RunRecord
    from fakecluster.sim.world.world import World

_MAX_NAME_LENGTH = 120


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("fakecluster").addoption(
        "--fakecluster-report", metavar="DIR", help="write an HTML timeline of each cluster here"
    )


def pytest_configure(config: pytest.Config) -> None:
    given = config.getoption("fakecluster_report")
    if given is None:
        return
    if config.getoption("fakecluster_backend") != "simulated":
        raise pytest.UsageError("--fakecluster-report draws simulated clusters only.")
    folder = config.invocation_params.dir / given
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise pytest.UsageError(f"--fakecluster-report: {folder}: {error.strerror}.") from None
    reports = _Reports(folder)
    config.pluginmanager.register(reports)
    on_simulated_start.append(reports.watch)
    config.add_cleanup(lambda: on_simulated_start.remove(reports.watch))


class _Reports:
    """A cluster that outlives its test is named after the test that started it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._test = "collection"
        self._started: Counter[str] = Counter()  # clusters, by test
        self._running: dict[World, Callable[[], RunRecord]] = {}
        self._stopped: list[RunRecord] = []

    def watch(self, world: World) -> None:
        from fakecluster.sim.recording.recorder import LeaseLog, Recorder

        self._started[self._test] += 1
        serial = self._started[self._test]
        name = self._test if serial == 1 else f"{self._test}-{serial}"
        recorder, leases = Recorder(world), LeaseLog(world)
        self._running[world] = lambda: recorder.record(
            leases.job_records(), workload=name, cluster=""
        )
        world.on_stop.append(lambda: self._end(world))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._test = nodeid

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        try:
            yield
        finally:
            self._write()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        for world in list(self._running):
            self._end(world)
        self._write()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"fakecluster reports are in {self._folder}")

    def _end(self, world: World) -> None:
        if make_record := self._running.pop(world, None):
            self._stopped.append(make_record())

    def _write(self) -> None:
        while self._stopped:
            from fakecluster.report.run_page import run_page  # plotly is slow to import

            record = self._stopped.pop()
            run_page(record).write(self._folder / _file_name(record.workload))


def _file_name(test: str) -> str:
    """Safe on any file system, and different for tests that differ only in what is dropped."""
    readable = re.sub(r"[^\w.-]+", "_", test, flags=re.ASCII)[-_MAX_NAME_LENGTH:].strip("._-")
    return f"{readable}-{hashlib.sha256(ascii(test).encode()).hexdigest()[:6]}.html"

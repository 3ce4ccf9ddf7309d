"""Fails a test for what was swallowed, and adds the cluster's story to a failure."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Generator

import pytest

from fakecluster.backends.active import open_backend
from fakecluster.backends.protocol import Backend, RunningCluster
from fakecluster.errors import NotOnRealRay, UntestedRayWarning
from fakecluster.plugin.settings import option
from fakecluster.record.events import last_events
from fakecluster.record.explanation import NODES_HEADING, PENDING_HEADING

_NOT_REPEATABLE = "This run had a real wait, so a replay may differ. The first was that of"
_SWITCHES = (
    "fakecluster",
    "fakecluster_exact",
    "fakecluster_no_invariants",
    "fakecluster_share_modules",
)


def _checked() -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        yield
    except NotOnRealRay as error:
        pytest.skip(str(error))
    backend = open_backend()
    if backend is not None and (swallowed := backend.take_errors()):
        raise swallowed[0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup() -> Generator[None, None, None]:
    __tracebackhide__ = True
    if backend := open_backend():
        backend.begin_test()
    try:
        yield
    except NotOnRealRay as error:
        pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield from _checked()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown() -> Generator[None, None, None]:
    __tracebackhide__ = True
    yield from _checked()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    backend = open_backend()
    if backend is None or call.excinfo is None:
        return report
    shown = str(call.excinfo.value)
    swallowed = [error for error in backend.take_errors() if str(error) not in shown]
    if report.failed:
        parts = [f"Also, {type(error).__name__}: {error}" for error in swallowed]
        cluster = backend.current()
        if cluster is not None:
            parts += _story(cluster, shown)
        if real_wait := backend.take_real_wait():
            parts.append(f"{_NOT_REPEATABLE} {real_wait.rstrip()}")
        parts.append(_replay(item, backend, cluster))
        text = "\n\n".join(filter(None, parts))
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("fakecluster", text)  # type: ignore[union-attr]
        else:
            report.sections.append(("fakecluster", text))
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Keep one warning about the installed Ray. Each of xdist's workers has sent its own."""
    if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
        said = reporter.stats.get("warnings", [])
        for repeat in [each for each in said if UntestedRayWarning.__name__ in each.message][1:]:
            said.remove(repeat)


def _story(cluster: RunningCluster, shown: str) -> list[str]:
    """Leaves out what the exception's own message has said."""
    try:
        parts = [cluster.status(verbose=False).text.strip(), last_events(cluster.events())]
        # By heading, since the cluster may have moved on since the exception explained it.
        if not any(f"{heading}\n" in shown for heading in (PENDING_HEADING, NODES_HEADING)):
            with contextlib.suppress(NotOnRealRay):
                parts.insert(0, str(cluster.explain()))
    except Exception as error:  # the test's own failure matters more
        return [f"The cluster could not be read: {error!r}"]
    return [part for part in parts if part not in shown]


def _replay(item: pytest.Item, backend: Backend, cluster: RunningCluster | None) -> str:
    config = item.config
    seed = cluster.seed if cluster else backend.seed
    path = os.path.relpath(item.path, config.invocation_params.dir)
    command = ["pytest", f"{path}::{item.nodeid.partition('::')[2]}"]
    command += [f"--{flag.replace('_', '-')}" for flag in _SWITCHES if option(config, flag)]
    if backend.name != "simulated":
        command.append(f"--fakecluster-backend={backend.name}")
    if version := option(config, "fakecluster_autoscaler"):
        command.append(f"--fakecluster-autoscaler={version}")
    autoscaler = f", autoscaler {cluster.spec.autoscaler or 'off'}" if cluster else ""
    return (
        f"Ray {sys.modules['ray'].__version__}{autoscaler}, seed {seed}\n"
        f"Replay: {shlex.join(command)} --fakecluster-seed={seed}"
    )

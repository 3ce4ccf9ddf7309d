"""The pytest plugin: options, and the backend that `--fakecluster` opens for the whole run."""

from __future__ import annotations

import contextlib
import gc
import sys

import pytest

import fakecluster.plugin  # noqa: F401  (first: see plain_imports)
from fakecluster.backends.active import BACKENDS, open_backend
from fakecluster.errors import FakeClusterError
from fakecluster.plugin.settings import backend_for, option
from fakecluster.spec.pools import DEFAULT_DELAYS
from fakecluster.spec.settings import TABLE

pytest_plugins = [
    "fakecluster.plugin.fixtures",
    "fakecluster.plugin.outcomes",
    "fakecluster.plugin.html_reports",
    "fakecluster.plugin.by_version",
]

_MARKER = (
    "fakecluster(pools, autoscaler=..., config=..., ...): run the test on a cluster with these "
    "arguments of FakeCluster; a list of autoscalers runs it once for each"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fakecluster", "Ray on simulated nodes").addoption
    add("--fakecluster", action="store_true", help="simulate Ray in every test, from collection on")
    add(
        "--fakecluster-autoscaler",
        choices=("v1", "v2"),
        help="use this autoscaler, and deselect the other's cases",
    )
    add("--fakecluster-seed", type=int, metavar="N", help="seed every cluster (default: 0)")
    add(
        "--fakecluster-backend",
        choices=BACKENDS,
        default="simulated",
        help="real: run the same tests on real Ray processes",
    )
    add("--fakecluster-exact", action="store_true", help="skip no quiet autoscaler tick")
    add("--fakecluster-no-invariants", action="store_true", help="check no invariants")
    add(
        "--fakecluster-share-modules",
        action="store_true",
        help="let tasks and actors have the test's own modules and mocks, as in local_mode",
    )
    parser.addini(
        "fakecluster_real_block_timeout",
        "real seconds for which the clock waits for a socket or a lock (default: 15)",
    )
    for name in DEFAULT_DELAYS:
        parser.addini(f"fakecluster_{name}", TABLE[name].help)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _take_over(early_config)  # before any conftest.py can import or start Ray


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    _take_over(config)  # the hook above is not called if a conftest.py loads this plugin


def _take_over(config: pytest.Config) -> None:
    asked = option(config, "fakecluster") or option(config, "fakecluster_backend") == "real"
    if asked and open_backend() is None:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        try:
            stack.enter_context(backend_for(config))
        except FakeClusterError as error:
            raise pytest.UsageError(str(error)) from None
        _spare_modules_from_collection(config)


def _spare_modules_from_collection(config: pytest.Config) -> None:
    """The heap is still only pytest and Ray. Walking it at exit took a sixth of a short run."""
    if list(config.invocation_params.args) == sys.argv[1:]:  # no program of the user's is around us
        gc.freeze()

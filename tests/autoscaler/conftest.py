"""The integration suite: Ray's autoscalers, end to end. See docs/changing-ray.md."""

import pprint
import re
import subprocess
import textwrap
import warnings

import pytest

from fakecluster.rayside.versions import takes_requests

from .manifests import write_manifest
from .own_cloud import Launcher


def pytest_assertrepr_compare(op, left, right):
    """Every case is written as `assert got == expected`."""
    if op != "==":
        return None
    sides = {"expected": right, "got": left}
    shown = (
        f"{name:>8}: " + textwrap.indent(pprint.pformat(value, sort_dicts=False), " " * 10).strip()
        for name, value in sides.items()
    )
    return ["that Ray's autoscaler behaves as before", *"\n".join(shown).splitlines()]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and hasattr(report.longrepr, "addsection"):
        claim = item.originalname.removeprefix("test_").replace("_", " ")
        case = item.callspec.id if hasattr(item, "callspec") else ""
        report.longrepr.addsection("no longer true", f"{claim.capitalize()} ({case}).")
    return report


@pytest.fixture(autouse=True)
def _skip_on_real_ray(request):
    is_real = request.config.getoption("fakecluster_backend") == "real"
    if is_real and not request.node.get_closest_marker("any_clock"):
        pytest.skip("this case needs the virtual clock")


@pytest.fixture(autouse=True)
def _expect_failure_of_requests_on_old_v1(request, monkeypatch):
    """Before Ray 2.54, any `request_resources` makes every round of v1 fail."""
    if "v1" in request.node.name and not takes_requests("v1"):
        reason = "request_resources on v1 is fixed in Ray 2.54"
        name = "ray.autoscaler._private.commands.request_resources"
        monkeypatch.setattr(name, lambda *_: pytest.xfail(reason))


@pytest.fixture
def ray_status(fake_cluster):
    """Runs `ray status` from a shell, as a user would."""
    return lambda *flags: subprocess.check_output(
        " ".join(["ray status", *flags]), shell=True, text=True
    )


@pytest.fixture
def eventually(fake_cluster):
    """Waits until `read()` gives the value, and shows what it gave if it never does."""

    def wait(read, expected, timeout_s=90):
        __tracebackhide__ = True
        deadline_s = fake_cluster.now + timeout_s
        while read() != expected and fake_cluster.now < deadline_s:
            fake_cluster.advance(0.5)
        assert read() == expected

    return wait


@pytest.fixture
def kuberay(fake_cluster_factory, fakecluster_autoscaler, tmp_path):
    """Starts a RayCluster, from the arguments of `write_manifest`. Its pods boot at once."""

    def start(settings=None, **parts):
        path = write_manifest(tmp_path / "cluster.json", **parts)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", re.escape(str(path)))  # the reader's remarks on it
            return fake_cluster_factory(config=path, **{"boot_s": 0, **(settings or {})})

    return start


@pytest.fixture
def launcher(request, tmp_path, fakecluster_autoscaler, shutdown_only):
    """Starts a cluster as `ray up` does: from a file, with node updaters, on a cloud of our own."""
    launcher = Launcher(request, tmp_path / "cluster.yaml", fakecluster_autoscaler)
    yield launcher
    launcher.stop()

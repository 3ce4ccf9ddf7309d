"""The integration suite: Ray's autoscalers, end to end, on either backend.

To test a checkout of Ray, install it and run `pytest tests/autoscaler`.
"""

import subprocess

import pytest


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
        deadline_s = fake_cluster.now + timeout_s
        while read() != expected and fake_cluster.now < deadline_s:
            fake_cluster.advance(0.25)
        assert read() == expected

    return wait


@pytest.fixture
def virtual_time(pytestconfig):
    if pytestconfig.getoption("fakecluster_backend") == "real":
        pytest.skip("this test would take minutes on the wall clock")

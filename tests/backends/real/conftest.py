import time

import pytest

from fakecluster.backends.real.backend import RealBackend


@pytest.fixture
def backend():
    """An open real backend, which must have met no error by the end of the test."""
    backend = RealBackend()
    backend.open()
    try:
        yield backend
    finally:
        backend.close()
    assert backend.take_errors() == []


@pytest.fixture
def eventually():
    def wait(read, expected=True, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        while (found := read()) != expected and time.monotonic() < deadline:
            time.sleep(0.05)
        assert found == expected

    return wait

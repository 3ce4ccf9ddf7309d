"""Beside other plugins, and beside other tests: each case gives the same result in any order."""

import pytest

PREAMBLE = """
import asyncio, datetime, logging, os, socket, subprocess, sys, threading, time, unittest
from unittest import mock
import pytest, ray
from fakecluster import Pool

simulated = pytest.mark.fakecluster(head_resources={"CPU": 2})
run = ray.remote(lambda function: function())
REAL_SLEEP = time.sleep

@simulated
def test_plain():
    started = time.time()
    ray.get(run.remote(lambda: time.sleep(3600)))
    assert round(time.time() - started) == 3600

def test_without_a_cluster():
    assert time.sleep is REAL_SLEEP
    assert abs(time.time() - os.stat(__file__).st_mtime) < 600
"""
CASES = {
    "freezegun": """
        import freezegun

        @simulated
        def test_frozen():
            with freezegun.freeze_time("2001-02-03"):
                assert datetime.date.today().year == 2001
                assert ray.get(run.remote(lambda: time.gmtime().tm_year)) == 2026
        """,
    "time_machine": """
        import time_machine

        @simulated
        def test_travelled():
            with time_machine.travel(datetime.datetime(2001, 2, 3)):
                assert datetime.datetime.now().year == 2001
                assert ray.get(run.remote(lambda: time.gmtime().tm_year)) == 2026
        """,
    "unittest.mock": """
        @simulated
        def test_patched_sleep(monkeypatch):
            monkeypatch.setattr(time, "sleep", mock.Mock())
            started = time.time()
            time.sleep(1000)
            ray.get(run.remote(lambda: time.sleep(50)))
            assert round(time.time() - started) == 50
        """,
    "unittest": """
        @simulated
        class TestOld(unittest.TestCase):
            def setUp(self):
                self.ref = run.remote(lambda: 7)

            def test_it(self):
                self.assertEqual(ray.get(self.ref), 7)
        """,
    "pytest_asyncio": """
        @simulated
        @pytest.mark.asyncio(loop_scope="session")
        async def test_on_a_shared_loop():
            started = time.time()
            await asyncio.gather(run.remote(lambda: time.sleep(600)), asyncio.sleep(900))
            assert round(time.time() - started) == 900
        """,
    "anyio": """
        @simulated
        @pytest.mark.anyio
        @pytest.mark.parametrize("anyio_backend", ["asyncio"])
        async def test_under_anyio(anyio_backend):
            assert await run.remote(lambda: time.sleep(600) or 7) == 7
        """,
}


@pytest.mark.parametrize("module", CASES)
def test_a_neighbour_works_and_leaves_nothing_behind(pytester, module):
    pytest.importorskip(module)
    case = "\n".join(line[8:] for line in CASES[module].splitlines())
    pytester.makepyfile(test_a=PREAMBLE + case, test_b=PREAMBLE + case)
    pytester.runpytest_subprocess().assert_outcomes(passed=6)


def test_a_marker_on_a_parameter_counts(pytester):
    pytester.makepyfile(
        PREAMBLE
        + """
@pytest.mark.parametrize("cpus", [
    pytest.param(n, marks=pytest.mark.fakecluster(head_resources={"CPU": n})) for n in (1, 3)
])
def test_sized(cpus):
    assert ray.cluster_resources()["CPU"] == cpus
"""
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=4)


def test_a_thread_that_outlives_its_test_starts_no_real_ray(pytester):
    pytester.makepyfile(
        PREAMBLE
        + """
from concurrent.futures import ThreadPoolExecutor
from fakecluster import NotSimulated
POOL = ThreadPoolExecutor(1)

@simulated
def test_starts_the_thread():
    assert POOL.submit(lambda: ray.get(run.remote(lambda: 1))).result() == 1

def test_afterwards():
    with pytest.raises(NotSimulated, match="outlived its simulation"):
        POOL.submit(ray.init).result()

@simulated
def test_the_thread_joins_the_next_simulation():
    assert POOL.submit(lambda: ray.get(run.remote(lambda: time.sleep(3600)))).result() is None
"""
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=5)


def test_only_a_run_with_a_real_wait_says_that_it_may_not_repeat(pytester):
    pytester.makepyfile(
        PREAMBLE
        + """
@simulated
def test_waits():
    ray.get(run.remote(lambda: subprocess.call(["sleep", "3"])))
    assert False

@simulated
def test_does_not():
    assert False
"""
    )
    waits, does_not = pytester.runpytest_subprocess().stdout.str().split("_ test_does_not _")
    assert "subprocess.call" in waits.partition("a replay may differ")[2]
    assert "a replay may differ" not in does_not


def test_an_xdist_worker_waits_for_its_next_test_in_real_time(pytester):
    pytester.makepyfile(
        """
        import pytest, ray

        @pytest.mark.parametrize("number", range(5))
        def test_echo(number):
            assert ray.get(ray.put(number)) == number
        """
    )
    pytester.runpytest_subprocess("--fakecluster", "-n", "2").assert_outcomes(passed=5)

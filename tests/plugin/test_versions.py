"""A list of autoscalers gives one whole test for each, wherever the marker stands."""

import pytest

SOURCE = """
    import unittest, pytest

    both = pytest.mark.fakecluster(autoscaler=["v1", "v2"])

    def passes_on_v1_alone(test, cluster):
        assert "used" not in vars(test)
        test.used = True
        assert cluster.autoscaler == "v1"

    @both
    class Base:
        @pytest.fixture(autouse=True)
        def keep_cluster(self, fake_cluster):
            self.cluster = fake_cluster

    class TestSync(Base, unittest.TestCase):
        def test_it(self):
            assert self.id().endswith("TestSync.test_it")
            passes_on_v1_alone(self, self.cluster)

    class TestAsync(Base, unittest.IsolatedAsyncioTestCase):
        async def test_it(self):
            passes_on_v1_alone(self, self.cluster)

    class TestParameters:
        @pytest.mark.parametrize("size", [pytest.param(3, marks=both)])
        def test_it(self, size, fake_cluster):
            assert size == 3
            passes_on_v1_alone(self, fake_cluster)
"""
CASES = ["TestSync::test_it[{}]", "TestAsync::test_it[{}]", "TestParameters::test_it[3-{}]"]


def ids(version):
    return [f"test_inner.py::{case.format(version)}" for case in CASES]


def failed(result):
    return sorted(line.split()[1] for line in result.outlines if line.startswith("FAILED"))


@pytest.mark.parametrize("mode", ["load", "loadfile", "loadscope", "loadgroup", "worksteal"])
def test_xdist_runs_every_version(run, mode):
    result = run(SOURCE, "-n1", f"--dist={mode}")
    result.assert_outcomes(passed=3, failed=3)
    assert failed(result) == sorted(ids("v2"))


@pytest.mark.parametrize("choice", [ids("v1"), ["-k", "v1"], ["--fakecluster-autoscaler=v1"]])
def test_one_version_can_be_chosen(run, choice):
    outcomes = run(SOURCE, *choice).parseoutcomes()
    assert (outcomes["passed"], outcomes.get("failed")) == (3, None)


def test_only_the_version_that_failed_is_run_again(pytester, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    pytester.makepyfile(test_inner=SOURCE)
    first = pytester.runpytest_subprocess()
    assert f"Replay: pytest '{ids('v2')[0]}' --fakecluster-seed=0" in first.outlines
    again = pytester.runpytest_subprocess("--last-failed")
    again.assert_outcomes(failed=3)
    assert failed(again) == sorted(ids("v2"))


def test_the_marker_of_a_parameter_wins_over_that_of_its_function(run):
    result = run(
        """
        import pytest

        only_v1 = pytest.mark.fakecluster(autoscaler="v1")

        @pytest.mark.fakecluster(autoscaler=["v1", "v2"])
        @pytest.mark.parametrize("name", ["any", pytest.param("old", marks=only_v1)])
        def test_it(name, fake_cluster):
            print(f"\\nran {name} on {fake_cluster.autoscaler}")
        """,
        "-s",
    )
    ran = [line for line in result.outlines if line.startswith("ran ")]
    assert ran == ["ran any on v1", "ran any on v2", "ran old on v1"]

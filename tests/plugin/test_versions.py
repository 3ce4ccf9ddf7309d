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
CASES = ["TestSync::test_it[{}]", "TestAsync::test_it[{}]", "TestParameters::test_it[{}-3]"]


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


def test_a_class_is_set_up_once_and_keeps_unittests_own_verdicts(run):
    result = run(
        """
        import unittest, pytest
        from unittest import mock

        @pytest.mark.fakecluster(autoscaler=["v1", "v2"])
        class TestIt(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                print("\\nran setUpClass")

            def tearDown(self):
                print("\\nran tearDown")

            @mock.patch("os.getlogin", return_value="me")
            def test_mocked(self, getlogin):
                assert getlogin() == "me"

            @unittest.skip("not today")
            def test_skipped(self): ...

            @unittest.expectedFailure
            def test_known(self):
                assert False

            @pytest.mark.fakecluster(autoscaler="v1")
            def test_one_version(self): ...
        """,
        *("-s", "-o", "python_functions=check_*"),
    )
    result.assert_outcomes(passed=3, skipped=2, xfailed=2)
    ran = [line for line in result.outlines if line.startswith("ran ")]
    assert ran == ["ran setUpClass", *["ran tearDown"] * 5]


def test_an_iterator_of_parameters_that_list_versions_is_refused(run):
    result = run(
        """
        import pytest

        both = pytest.mark.fakecluster(autoscaler=["v1", "v2"])

        @pytest.mark.parametrize("size", iter([pytest.param(3, marks=both)]))
        def test_it(size): ...
        """
    )
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*test_it*Give them as a list*"])

import pytest


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs pytest on some source in a new process: Ray cannot be imported twice in one."""
    monkeypatch.setenv("COLUMNS", "200")

    def run_source(source, *flags):
        pytester.makepyfile(test_inner=source)
        return pytester.runpytest_subprocess("-p", "no:cacheprovider", *flags, timeout=200)

    return run_source

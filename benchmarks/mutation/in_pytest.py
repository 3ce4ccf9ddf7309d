"""The pytest plugin of a benchmark's runs: it breaks Ray at import, or notes what tests reach."""

from __future__ import annotations

import ast
import json
import os
import sys
from collections.abc import Generator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType

import pytest
from mutants import MODULES, mutated, path_of
from regressions import regressions

_BROKEN, _, _NUMBER = os.environ.get("MUTANT", "").partition(":")
_WATCHED = sorted({*MODULES, *(each.module for each in regressions())})


class _BreakingLoader(SourceFileLoader):
    def get_code(self, name: str) -> CodeType:
        """Past Python's bytecode cache, so that the change never reaches the disk."""
        source = self.get_data(self.path)
        if _NUMBER.startswith("fix"):
            tree = ast.parse(regressions()[int(_NUMBER[3:])].undone(source.decode()))
        else:
            tree = mutated(source, int(_NUMBER))
        return compile(tree, self.path, "exec", dont_inherit=True)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _BROKEN else None
        if spec is not None:
            spec.loader = _BreakingLoader(name, spec.origin)
        return spec


assert _BROKEN not in sys.modules, f"{_BROKEN} was imported before it could be changed"
sys.meta_path.insert(0, _Finder)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--reach", help="write here which tests run each line, quickest first")
    parser.addoption("--only", help="run the tests that this file lists, in its order")


def pytest_configure(config: pytest.Config) -> None:
    if path := config.getoption("reach"):
        config.pluginmanager.register(_Reach(Path(path)))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if path := config.getoption("only"):
        by_id = {item.nodeid: item for item in items}
        items[:] = [by_id[test] for test in json.loads(Path(path).read_text())]


class _Reach:
    def __init__(self, path: Path) -> None:
        import coverage

        self._path = path
        self._seconds: dict[str, float] = {}
        self._coverage = coverage.Coverage(
            data_file=None, include=[*map(str, map(path_of, _WATCHED))]
        )
        self._coverage.set_option("run:core", "ctrace")  # the others know no contexts
        self._coverage.start()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._coverage.switch_context(item.nodeid)
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._seconds[report.nodeid] = self._seconds.get(report.nodeid, 0) + report.duration

    def pytest_sessionfinish(self) -> None:
        self._coverage.stop()
        data = self._coverage.get_data()
        lines = {
            f"{module}:{line}": sorted(self._seconds.keys() & tests, key=self._seconds.get)
            for module in _WATCHED
            for line, tests in data.contexts_by_lineno(str(path_of(module).resolve())).items()
        }
        self._path.write_text(json.dumps(lines))

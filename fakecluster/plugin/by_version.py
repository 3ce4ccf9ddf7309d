"""Runs a test once for each autoscaler that it names, and deselects by version."""

from __future__ import annotations

import itertools
import unittest
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from fakecluster.plugin.settings import VERSION_FIXTURE, marker_arguments, option, version_of

_METHOD_NAME = pytest.StashKey[str]()
# On the configuration, while pytest collects a test again for one version.
_ASKED_VERSIONS = pytest.StashKey[Sequence[str | None]]()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    versions = metafunc.config.stash.get(_ASKED_VERSIONS, None)
    if versions is None and not _a_parameter_names_a_version(metafunc.definition):
        versions = _listed_versions(metafunc.definition)
    if versions is not None:
        if VERSION_FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(VERSION_FIXTURE)
        metafunc.parametrize(VERSION_FIXTURE, versions, ids=str, indirect=True)


def _listed_versions(item: pytest.Item) -> Sequence[str | None] | None:
    versions = (marker_arguments(item) or {}).get("autoscaler")
    return versions if isinstance(versions, list | tuple) else None


def _a_parameter_names_a_version(definition: pytest.Item) -> bool:
    return any(
        mark.name == "fakecluster" and "autoscaler" in mark.kwargs
        for parametrize in definition.iter_markers("parametrize")
        for values in (*parametrize.args, parametrize.kwargs.get("argvalues"))
        if isinstance(values, list | tuple)  # to look into an iterator would use it up
        for value in values
        if isinstance(value, type(pytest.param()))
        for mark in value.marks
    )


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Repeats what `parametrize` cannot: a unittest method, and a parameter with its own marker.

    This comes before pytest matches the ids of the command line, or of `--last-failed`.
    """
    report = yield
    functions = itertools.groupby(report.result, lambda node: getattr(node, "originalname", node))
    report.result = [case for _, nodes in functions for case in _for_each_version(list(nodes))]
    return report


def _for_each_version(tests: list[Any]) -> Iterator[pytest.Item | pytest.Collector]:
    """The cases of one function, each repeated for the versions that it has yet to get."""
    missing = [_missing_versions(test) for test in tests]
    versions = dict.fromkeys(itertools.chain(*missing))
    cases = {version: _cases_on(version, tests) for version in versions}
    for place, test in enumerate(tests):
        yield from [cases[version][place] for version in missing[place]] or [test]


def _missing_versions(node: pytest.Item | pytest.Collector) -> Sequence[str | None]:
    if not isinstance(node, pytest.Function):
        return []
    is_repeated = hasattr(node, "callspec") and VERSION_FIXTURE in node.callspec.params
    return [] if is_repeated else list(dict.fromkeys(_listed_versions(node) or ()))


def _cases_on(version: str | None, tests: list[pytest.Function]) -> list[pytest.Function]:
    """New tests like these, in their order, with the version among their parameters."""
    first = tests[0]
    if first.cls is not None and issubclass(first.cls, unittest.TestCase):
        return [_unittest_case_on(version, test) for test in tests]
    cases = _collect_again(first, first.function, version)
    if list(map(_marker_names, cases)) != list(map(_marker_names, tests)):
        raise pytest.UsageError(
            f"{first.nodeid}: a parameter lists autoscalers, so the parameters are read once for "
            "each, and they were not the same again. Give them as a list, not as an iterator."
        )
    return cases


def _marker_names(test: pytest.Function) -> set[str]:
    return {mark.name for mark in test.callspec.marks} if hasattr(test, "callspec") else set()


def _unittest_case_on(version: str | None, test: pytest.Function) -> pytest.Function:
    """pytest parametrizes no unittest method, so it takes the id of an empty function's case."""

    def empty(self: object) -> None:
        pass

    empty.__test__ = True  # type: ignore[attr-defined]  # whatever `python_functions` says
    model = _collect_again(test, empty, version)[0]
    case = type(test).from_parent(
        test.parent,
        name=model.name,
        originalname=test.name,
        callspec=model.callspec,
        callobj=getattr(test.cls(test.name), test.name),
        keywords={model.callspec.id: True},
    )
    case.stash[_METHOD_NAME] = test.name
    return case


def _collect_again(test: pytest.Function, function: Any, version: str | None) -> list[Any]:
    test.config.stash[_ASKED_VERSIONS] = [version]
    try:
        collect = test.ihook.pytest_pycollect_makeitem
        return list(collect(collector=test.parent, name=test.originalname, obj=function))
    finally:
        del test.config.stash[_ASKED_VERSIONS]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """pytest runs the unittest method that has the item's name. The id keeps the version."""
    item.name = item.stash.get(_METHOD_NAME, item.name)


def pytest_itemcollected(item: pytest.Item) -> None:
    """The marker alone starts the cluster, unless the test means to start its own."""
    names = list(getattr(item, "fixturenames", ()))
    is_marked = hasattr(item, "fixturenames") and item.get_closest_marker("fakecluster")
    if is_marked and {"fake_cluster", "fake_cluster_factory"}.isdisjoint(names):
        names.insert(_earlier_fixtures(item, names), "fake_cluster")
        item.fixturenames = names  # type: ignore[attr-defined]


def _earlier_fixtures(item: Any, names: list[str]) -> int:
    """pytest sets up wider scopes first, and then autouse fixtures."""
    autouse = set(item.session._fixturemanager._getautousenames(item))
    definitions = item._fixtureinfo.name2fixturedefs
    wider = {name for name in definitions if definitions[name][-1].scope != "function"}
    return max(
        (place + 1 for place, name in enumerate(names) if name in autouse | wider), default=0
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    wanted = option(config, "fakecluster_autoscaler")
    others = {item for item in items if wanted and version_of(item) not in (None, wanted)}
    if others:
        config.hook.pytest_deselected(items=[item for item in items if item in others])
        items[:] = [item for item in items if item not in others]

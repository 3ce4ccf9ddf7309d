"""Runs a test once for each autoscaler that it names, and deselects by version."""

from __future__ import annotations

import dataclasses
import unittest
from collections.abc import Generator, Sequence
from typing import Any

import _pytest.python
import pytest

from fakecluster.plugin.settings import VERSION_FIXTURE, marker_arguments, option, version_of

_METHOD_NAME = pytest.StashKey[str]()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    versions = _listed_versions(metafunc.definition)
    if versions is not None and not _a_parameter_names_a_version(metafunc.definition):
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
    report.result = [case for node in report.result for case in _cases_of(node)]
    return report


def _cases_of(node: pytest.Item | pytest.Collector) -> Sequence[pytest.Item | pytest.Collector]:
    if not isinstance(node, pytest.Function):
        return [node]
    is_repeated = hasattr(node, "callspec") and VERSION_FIXTURE in node.callspec.params
    if is_repeated or not (versions := _listed_versions(node)):
        return [node]
    return [_case_for(version, node) for version in dict.fromkeys(versions)]


def _case_for(version: str | None, test: pytest.Function) -> pytest.Function:
    """A new test like this one, with its own id and instance, and a marker for one version."""
    marker = pytest.mark.fakecluster(autoscaler=version).mark
    # pytest takes a case's id from its call spec, and has no public way to make one.
    spec = getattr(test, "callspec", None) or _empty_call_spec()
    spec = dataclasses.replace(
        spec, _idlist=[*spec._idlist, str(version)], marks=[marker, *spec.marks]
    )
    method = {}
    if is_unittest := test.cls is not None and issubclass(test.cls, unittest.TestCase):
        method["callobj"] = getattr(test.cls(test.name), test.name)
    case = type(test).from_parent(
        test.parent,
        name=f"{test.originalname}[{spec.id}]",
        originalname=test.originalname,
        callspec=spec,
        fixtureinfo=test._fixtureinfo,
        keywords={spec.id: True},
        **method,
    )
    case.own_markers = [marker, *test.own_markers]  # with those that other plugins have added
    if is_unittest:
        case.stash[_METHOD_NAME] = test.name
    return case


def _empty_call_spec() -> Any:
    names = vars(_pytest.python)
    return (names.get("CallSpec") or names["CallSpec2"])()  # its name in older releases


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

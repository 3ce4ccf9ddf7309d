"""Runs a test once for each autoscaler that it names, and deselects by version."""

from __future__ import annotations

import copy
from typing import Any

import pytest

from fakecluster.plugin.settings import (
    TWIN_OF,
    VERSION,
    VERSION_FIXTURE,
    marker_arguments,
    option,
    version_of,
)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    arguments = marker_arguments(metafunc.definition) or {}
    if isinstance(versions := arguments.get("autoscaler"), list | tuple):
        if VERSION_FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(VERSION_FIXTURE)
        metafunc.parametrize(VERSION_FIXTURE, versions, ids=str, indirect=True)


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


def _for_each_version(item: pytest.Item) -> list[pytest.Item]:
    """pytest parametrizes neither a unittest method, nor by the marker of a parameter."""
    versions = (marker_arguments(item) or {}).get("autoscaler")
    is_parametrized = VERSION_FIXTURE in getattr(getattr(item, "callspec", None), "params", ())
    if not isinstance(versions, list | tuple) or is_parametrized:
        return [item]
    twins = [copy.copy(item) for _ in versions]
    for twin, version in zip(twins, versions, strict=True):
        vars(twin)["_nodeid"] = f"{item.nodeid}[{version}]"
        twin.extra_keyword_matches = {*item.extra_keyword_matches, str(version)}
        twin.stash, twin.user_properties, twin._report_sections = pytest.Stash(), [], []
        twin.stash[TWIN_OF], twin.stash[VERSION] = item.nodeid, version
        twin._initrequest()  # type: ignore[attr-defined]
    return twins


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items[:] = [twin for item in items for twin in _for_each_version(item)]
    wanted = option(config, "fakecluster_autoscaler")
    others = {item for item in items if wanted and version_of(item) not in (None, wanted)}
    if others:
        config.hook.pytest_deselected(items=[item for item in items if item in others])
        items[:] = [item for item in items if item not in others]

"""Runs a test once for each autoscaler that it names, and deselects by version."""

from __future__ import annotations

import pytest

from fakecluster.plugin.settings import VERSION_FIXTURE, marker_arguments, option, version_of


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    arguments = marker_arguments(metafunc.definition) or {}
    if isinstance(versions := arguments.get("autoscaler"), list | tuple):
        if VERSION_FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(VERSION_FIXTURE)
        metafunc.parametrize(VERSION_FIXTURE, versions, ids=str, indirect=True)


def pytest_itemcollected(item: pytest.Item) -> None:
    """The marker alone starts the cluster, unless the test means to start its own."""
    names = getattr(item, "fixturenames", None)
    is_marked = names is not None and item.get_closest_marker("fakecluster")
    if is_marked and {"fake_cluster", "fake_cluster_factory"}.isdisjoint(names or ()):
        item.fixturenames = ["fake_cluster", *(names or ())]  # type: ignore[attr-defined]


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    wanted = option(config, "fakecluster_autoscaler")
    others = {item for item in items if wanted and version_of(item) not in (None, wanted)}
    if others:
        config.hook.pytest_deselected(items=[item for item in items if item in others])
        items[:] = [item for item in items if item not in others]

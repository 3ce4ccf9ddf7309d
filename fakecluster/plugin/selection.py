"""Runs a test once for each autoscaler that it names, and deselects by version."""

from __future__ import annotations

import pytest

from fakecluster.plugin.settings import VERSION_FIXTURE, marker_arguments, option, version_of


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    arguments = marker_arguments(metafunc.definition)
    if arguments is None:
        return
    if not {"fake_cluster", "fake_cluster_factory"} & set(metafunc.fixturenames):
        metafunc.fixturenames.append("fake_cluster")  # the marker alone starts the cluster
    if isinstance(versions := arguments.get("autoscaler"), list | tuple):
        if VERSION_FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(VERSION_FIXTURE)
        metafunc.parametrize(VERSION_FIXTURE, versions, ids=str, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    wanted = option(config, "fakecluster_autoscaler")
    others = {item for item in items if wanted and version_of(item) not in (None, wanted)}
    if others:
        config.hook.pytest_deselected(items=[item for item in items if item in others])
        items[:] = [item for item in items if item not in others]

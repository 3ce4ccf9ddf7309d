"""Keeps tests that need more than Python out of a plain run."""

import pathlib

import pytest

pytest_plugins = ["fakecluster.pytest_plugin"]

OPT_IN_MARKERS = (
    "real_ray",
    "prometheus",
    "browser",
    "actionlint",
    "helm",
    "shared",
    "trainers",
    "daft",
    "wfcommons",
)


def pytest_collection_modifyitems(config, items):
    unwanted = [name for name in OPT_IN_MARKERS if name not in config.option.markexpr]
    left_out = {item for item in items if any(map(item.get_closest_marker, unwanted))}
    if left_out:
        config.hook.pytest_deselected(items=[item for item in items if item in left_out])
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data beside the checkout."""
    folder = pathlib.Path(__file__).parent.parent / "shared"
    if not folder.is_dir():
        pytest.skip("there is no ../shared folder")
    return folder

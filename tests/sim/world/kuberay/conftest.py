import itertools

import pytest

from ....autoscaler.manifests import write_manifest


@pytest.fixture
def manifest(tmp_path):
    """Writes a RayCluster, from the arguments of `write_manifest`."""
    serials = itertools.count()
    return lambda **parts: write_manifest(tmp_path / f"cluster-{next(serials)}.json", **parts)


@pytest.fixture
def start(fake_cluster_factory, manifest):
    """Starts a RayCluster of these groups. Pods boot in 60 s, and idle ones leave after 60 s."""
    return lambda settings=None, **groups: fake_cluster_factory(
        config=manifest(**groups), **settings or {}
    )

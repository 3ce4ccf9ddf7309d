import functools
import json
import warnings

import pytest
from ray.autoscaler.sdk import request_resources

from fakecluster.errors import InputError
from fakecluster.formats.clusters import read_cluster
from fakecluster.rayside import versions

pytestmark = [pytest.mark.shared, pytest.mark.fakecluster(autoscaler=["v1", "v2"])]


def test_every_group_of_every_file_scales_up_and_back(shared, fake_cluster_factory):
    folder = shared / "data" / "clusters"
    expected = json.loads((folder / "expected.json").read_text())
    scaled = 0
    for name, reading in expected.items():
        if "refuse" in reading or reading["format"] not in ("kuberay", "helm"):
            continue
        spec = read_cluster(folder / name).spec
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                cluster = fake_cluster_factory(config=folder / name, idle_timeout_s=60)
        except InputError as error:
            assert "tpu7x" in str(error) and versions.release() < (2, 56), name
            continue
        for pool, group in zip(spec.pools, spec.kuberay["spec"]["workerGroupSpecs"], strict=True):
            if cluster.autoscaler == "v1" and group["numOfHosts"] > 1:
                # Ray's v1 provider takes hosts for replicas, so such a group never comes to rest.
                request_resources(bundles=[{"TPU": pool.resources["TPU"]}])
                cluster.wait_until(functools.partial(cluster.nodes, pool.name), 200)
                continue
            wait_s = 200 + (pool.idle_timeout_s or 0)
            cluster.advance(wait_s)
            assert len(cluster.nodes(pool.name)) == pool.min_workers, (name, pool.name)
            if pool.min_workers == pool.max_workers:
                continue
            before = len(cluster.nodes())
            shape = {r: n for r, n in pool.ray_resources.items() if not r.endswith("-head")}
            request_resources(bundles=[shape] * (room(cluster, shape) + group["numOfHosts"]))
            cluster.advance(100)
            assert len(cluster.nodes()) > before, (name, pool.name)
            request_resources(bundles=[])
            cluster.advance(wait_s)
            assert len(cluster.nodes()) == before, (name, pool.name)
            scaled += 1
    assert scaled >= 15


def room(cluster, shape):
    nodes = [cluster.head, *cluster.nodes()]
    return sum(
        int(min(node.resources.get(r, 0) // n for r, n in shape.items() if n)) for node in nodes
    )

import itertools
import json

import pytest


def _group(limits=None, selector=None, restart="", **fields):
    container = {"resources": {"limits": limits or {"cpu": 1}}}
    template = {"spec": {"containers": [container], "nodeSelector": selector or {}}}
    template["spec"] |= {"restartPolicy": restart} if restart else {}
    return {"template": template, **fields}


@pytest.fixture
def manifest(tmp_path):
    """Writes a RayCluster. Each keyword is a group: its fields, or those of `_group`."""
    serials = itertools.count()

    def write(**groups):
        spec = {
            "enableInTreeAutoscaling": True,
            "headGroupSpec": _group(rayStartParams={"num-cpus": "0"}),
            "workerGroupSpecs": [
                _group(**{"groupName": name, "maxReplicas": 4, **fields})
                for name, fields in groups.items()
            ],
        }
        path = tmp_path / f"cluster-{next(serials)}.json"
        path.write_text(json.dumps({"apiVersion": "ray.io/v1", "kind": "RayCluster", "spec": spec}))
        return path

    return write


@pytest.fixture
def start(fake_cluster_factory, manifest):
    """Starts a RayCluster of these groups. Pods boot in 60 s, and idle ones leave after 60 s."""
    return lambda settings=None, **groups: fake_cluster_factory(
        config=manifest(**groups), **settings or {}
    )

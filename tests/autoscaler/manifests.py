"""RayClusters for the cases on KubeRay, in few words."""

import json

GPU = {"limits": {"cpu": 1, "nvidia.com/gpu": 1}}
SMALL = {"limits": {"cpu": 1, "memory": "1Gi"}, "requests": {"cpu": 1, "memory": "1Gi"}}


def tpu_slice(accelerator="tpu-v4-podslice", topology="2x2x2", hosts=2, **fields):
    selector = {
        "cloud.google.com/gke-tpu-accelerator": accelerator,
        "cloud.google.com/gke-tpu-topology": topology,
    }
    limits = {"cpu": 1, "google.com/tpu": 4}
    return {"numOfHosts": hosts, "limits": limits, "selector": selector, **fields}


def may_grow(*groups, cpus=4, memory="4Gi", timeout_s=60):
    """The annotations that let these groups' pods be resized."""
    caps = {"max-cpu": cpus, "max-memory": memory, "resize-timeout": timeout_s}
    return {"ray.io/ippr": json.dumps({"groups": dict.fromkeys(groups, caps)})}


def _group(limits=None, requests=None, selector=None, restart="", **fields):
    resources = {"limits": {"cpu": 1} if limits is None else limits, "requests": requests or {}}
    pod = {"containers": [{"resources": resources}], "nodeSelector": selector or {}}
    return {"template": {"spec": pod | ({"restartPolicy": restart} if restart else {})}, **fields}


def write_manifest(path, annotations=None, spec=None, head=None, **groups):
    """Each keyword is a worker group: its own fields, and the arguments of `_group`."""
    body = {
        "enableInTreeAutoscaling": True,
        "headGroupSpec": _group(**head or {"rayStartParams": {"num-cpus": "0"}}),
        "workerGroupSpecs": [
            _group(**{"groupName": name, "maxReplicas": 4, **fields})
            for name, fields in groups.items()
        ],
        **(spec or {}),
    }
    metadata = {"name": "ray", "annotations": annotations or {}}
    manifest = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": body}
    path.write_text(json.dumps(manifest))
    return path

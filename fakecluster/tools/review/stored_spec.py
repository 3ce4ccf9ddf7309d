"""A RayCluster's spec as KubeRay compares it, to decide whether an edit needs other pods."""

from __future__ import annotations

import contextlib
from typing import Any

from fakecluster.spec.quantities import parse_quantity

# Go writes these the same whether they are empty or left out. `emptyDir: {}` is not among them.
_EMPTY_IS_ABSENT = {"metadata", "labels", "annotations", "headServiceAnnotations", "nodeSelector"}
_EMPTY_IS_ABSENT |= {"resources", "limits", "requests", "scaleStrategy"}
_TEXT_MAPPINGS = {"labels", "annotations", "nodeSelector", "rayStartParams"}  # "" counts in them
_DEFAULTS = {"numOfHosts": 1, "priority": 0, "protocol": "TCP"}
_DEFAULTS |= dict.fromkeys(("readOnly", "hostNetwork", "hostIPC", "hostPID", "stdin", "tty"), False)
# GenerateHashWithoutReplicasAndWorkersToDelete (KubeRay feeaf72) leaves these out.
UNHASHED_OF_GROUP = ("replicas", "minReplicas", "maxReplicas", "scaleStrategy")
UNHASHED_OF_POD = ("tolerations", "schedulingGates")


def hashed_part(spec: Any) -> dict[str, Any]:
    """What KubeRay takes the hash of. `spec` is plain data, and has been read without problems."""
    kept: dict[str, Any] = stored(spec)
    # A RayService's hash leaves out `suspend`, and a suspended RayCluster has no pods to replace.
    for key in ("upgradeStrategy", "suspend"):
        kept.pop(key, None)
    for group in (kept.get("headGroupSpec", {}), *kept.setdefault("workerGroupSpecs", [])):
        for key in UNHASHED_OF_GROUP:
            group.pop(key, None)
        for key in UNHASHED_OF_POD:
            group.get("template", {}).get("spec", {}).pop(key, None)
    return kept


def stored(data: Any, key: str = "") -> Any:
    """A copy in which all the spellings of one value are the same, as they are to the operator."""
    if isinstance(data, list):
        return [stored(item) for item in data]
    if not isinstance(data, dict):
        return data
    if key in ("limits", "requests"):
        return {name: _quantity(amount) for name, amount in data.items()}
    if key in _TEXT_MAPPINGS:
        return dict(data)
    entries = {name: stored(value, name) for name, value in data.items()}
    return {name: value for name, value in entries.items() if not _is_as_if_absent(name, value)}


def _is_as_if_absent(key: str, value: object) -> bool:
    if value == {}:
        return key in _EMPTY_IS_ABSENT
    return value in (None, "", []) or (key in _DEFAULTS and value == _DEFAULTS[key])


def _quantity(amount: object) -> object:
    """Kubernetes writes 1000m as 1, and 1024Mi as 1Gi, but keeps 1Gi apart from its bytes."""
    with contextlib.suppress(ValueError):
        return parse_quantity(amount), str(amount).endswith("i")
    return amount

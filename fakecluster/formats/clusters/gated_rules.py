"""The operator's rules for fields behind a feature gate, which hold once that gate is on."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from fakecluster.formats.clusters.manifest import Manifest, Rule
from fakecluster.formats.values import Value, quoted

_GATES = {
    "networkPolicy": "RayClusterNetworkPolicy",
    "tlsOptions": "RayClusterMTLS",
    "historyServerOptions": "RayClusterHistoryServer",
}
_TLS_VARIABLES = ("RAY_USE_TLS", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
_COLLECTOR_VARIABLES = (
    "POD_IP FQ_RAY_IP RAY_CLUSTER_NAME RAY_CLUSTER_NAMESPACE RAY_ROLE OWNER_KIND OWNER_NAME "
    "EVENTS_PORT"
)
_STORAGE_VARIABLES = {
    "GCS": ("GCS_BUCKET",),
    "S3": ("S3_REGION",),
    "ALIYUNOSS": ("ALIYUN_BUCKET", "ALIYUN_ENDPOINT", "ALIYUN_REGION"),
}
_USELESS_RULES = {"DenyAllEgress": "ingressRules", "DenyAllIngress": "egressRules"}


def gates(manifest: Manifest) -> Iterator[tuple[Value, str]]:
    """Each place that needs a gate which is off by default."""
    spec = manifest.spec
    yield from ((spec[key], gate) for key, gate in _GATES.items() if not spec[key].absent)
    if (backend := spec["gcsFaultToleranceOptions"]["backend"]).raw == "rocksdb":
        yield backend, "GCSFaultToleranceEmbeddedStorage"
    if manifest.kind == "RayCronJob":
        yield manifest.owner["kind"], "RayCronJob"


def _taken(entries: Iterable[Value], reserved: Collection[str], by: str) -> Iterator[Rule]:
    """Variables, volumes, mounts or containers with a name or a path that the operator sets."""
    for entry in entries:
        for value in (entry["name"], entry["mountPath"]):
            if value.raw in reserved:
                yield value, f"it sets {value.raw} itself for {by}", "Remove it."
                break


def _tls(manifest: Manifest) -> Iterator[Rule]:
    if manifest.spec["tlsOptions"]["enabled"].data is True:
        autoscaler = manifest.spec["autoscalerOptions"]
        parts: list[tuple[Iterable[Value], Value]]
        parts = [(group.env, group.volume_mounts) for group in manifest.groups]
        for variables, mounts in (*parts, (autoscaler["env"], autoscaler["volumeMounts"])):
            yield from _taken(variables, _TLS_VARIABLES, "tlsOptions")
            yield from _taken(mounts, ("ray-tls", "/etc/ray/tls"), "tlsOptions")


def _embedded_storage(manifest: Manifest) -> Iterator[Rule]:
    options, head = manifest.spec["gcsFaultToleranceOptions"], manifest.head
    if options["backend"].raw != "rocksdb":
        return
    yield from _taken(head.env, ("RAY_gcs_storage", "RAY_gcs_storage_path"), "rocksdb")
    volumes = (*head.volume_mounts, *head.pod["volumes"])
    yield from _taken(volumes, ("gcs-storage", "/data/gcs"), "rocksdb")
    storage = options["storage"]
    for key in ("size", "storageClassName", "accessModes") if storage["claimName"].raw else ():
        if storage[key].data:
            yield storage[key], f"{key} is set beside claimName", "Keep one of them."


def _history_server(manifest: Manifest) -> Iterator[Rule]:
    if (options := manifest.spec["historyServerOptions"]).absent:
        return
    collector = options["collectorOptions"]
    if not collector["image"].raw:
        yield options, "the history server's collector has no image", "Set collectorOptions.image."
    elif missing := _missing_storage_variable(collector["env"]):
        yield collector["env"], f"the history server's collector has no {missing}", "Set it in env."
    yield from _taken(collector["env"], _COLLECTOR_VARIABLES.split(), "the collector")
    for group in manifest.groups:
        yield from _taken(group.pod["containers"], ("ray-history-collector",), "the collector")


def _missing_storage_variable(env: Value) -> str | None:
    texts = {each["name"].raw: each["value"].raw for each in env}
    given = {each["name"].raw for each in env if each["value"].raw or each["valueFrom"].data}
    if not (backend := texts.get("STORAGE_BACKEND", "").upper()):
        return "STORAGE_BACKEND"
    if backend != "AZUREBLOB":
        return next(
            (name for name in _STORAGE_VARIABLES.get(backend, ()) if name not in given), None
        )
    secret, url = "AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT_URL"
    by_mode = {"connection_string": [secret], "workload_identity": [url], "default": [url]}
    either = by_mode.get(texts.get("AZURE_STORAGE_AUTH_MODE", "").strip().lower(), [secret, url])
    return " or ".join(either) if given.isdisjoint(either) else None


def _network_policy(manifest: Manifest) -> Iterator[Rule]:
    if (policy := manifest.spec["networkPolicy"]).absent:
        return
    useless = _USELESS_RULES.get(policy["mode"].raw, "")
    for part in (policy["head"], policy["worker"], *policy["workerGroups"]):
        if part[useless].data:
            yield part[useless], f"{policy['mode'].raw} takes no {useless}", "Remove them."
    names = [group.name for group in manifest.workers]
    for name in (each["groupName"] for each in policy["workerGroups"]):
        if name.raw not in names:
            yield name, f"no worker group is named {name.shown}", "Name one that exists."
    for group in manifest.workers:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", group.name):
            cause = f"{quoted(group.name)} cannot be part of a NetworkPolicy's name"
            yield group.spec["groupName"], cause, "Use small letters, digits and dashes."


RULES = (_tls, _embedded_storage, _history_server, _network_policy)

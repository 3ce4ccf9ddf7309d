"""Finding the clusters in a file, and telling their format from their content."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters.argo import ARGO_KINDS, argo_values
from fakecluster.formats.clusters.inner_yaml import parse_inner
from fakecluster.formats.clusters.reading import misspelling_of
from fakecluster.formats.clusters.trees import within
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value, quoted

KUBERAY_KINDS = ("RayCluster", "RayJob", "RayService", "RayCronJob")
_TELLING_KEYS = (
    "available_node_types",
    "provider",
    "head_node_type",
    "worker_node_types",
    "head_node",
    "worker_nodes",
    "compute_config",
    "additionalWorkerGroups",
    "kind",
)
_CHART_GROUP_KEYS = (
    "groupName",
    "replicas",
    "minReplicas",
    "maxReplicas",
    "numOfHosts",
    "rayVersion",
    "rayStartParams",
    "enableInTreeAutoscaling",
    "autoscalerOptions",
    "containerEnv",
    "resources",
    "disabled",
)
_FORMATS = (
    "Give a KubeRay manifest, values for the ray-cluster Helm chart, a launcher file or an "
    "Anyscale compute config."
)


@dataclass(frozen=True)
class Found:
    """A cluster in a file: `body` describes it, and `owner` is the KubeRay object around it."""

    format: str
    body: Value
    owner: Value
    quotas: tuple[Value, ...] = ()  # the ResourceQuotas beside it

    @property
    def name(self) -> str:
        names = (self.owner["metadata"]["name"], self.owner["cluster_name"], self.owner["name"])
        return next((name.raw for name in names if name.raw), self.format)


def find_clusters(source: Source, documents: list[Value]) -> list[Found]:
    """At least one cluster. Those that have nodes of their own come first."""
    found = [
        Found("kuberay", _cluster_spec(owner), owner)
        for document in documents
        for owner in _kuberay_objects(document)
    ]
    for search in (_other_formats, _wrapped_specs, _manifests_in_text):
        found = found or [each for document in documents for each in search(document, source)]
    if not found:
        raise InputError(_no_cluster(source.name, documents))
    return [each for each in found if not each.body.absent] or found


def _kuberay_objects(value: Value) -> Iterator[Value]:
    """They may sit in a List, or in a wrapper such as an AppWrapper."""
    if value["kind"].raw in KUBERAY_KINDS and ("spec" in value or value.parent is None):
        value.parent = None  # paths start at the object, wherever it sits
        yield value
    else:
        for child in value:
            if isinstance(child.data, dict | list):
                yield from _kuberay_objects(child)


def _cluster_spec(owner: Value) -> Value:
    spec = owner["spec"]
    return {
        "RayCluster": spec,
        "RayJob": spec["rayClusterSpec"],
        "RayService": spec["rayClusterConfig"],
        "RayCronJob": spec["jobTemplate"]["rayClusterSpec"],
    }[owner["kind"].raw]


def _wrapped_specs(document: Value, source: Source) -> Iterator[Found]:
    """A RayCluster's spec in a resource of any other kind, known by its head group."""
    is_kuberays = document["apiVersion"].raw.startswith("ray.io/")  # then its kind is misspelt
    pending = [document] if "kind" in document and not is_kuberays else []
    for value in pending:
        if "spec" in value["headGroupSpec"]["template"]:
            yield Found("kuberay", value, document)
        else:
            pending += value


def _manifests_in_text(document: Value, source: Source) -> Iterator[Found]:
    """As an Argo Workflow or a ConfigMap holds one."""
    for value in within(document) if "kind" in document else ():
        if isinstance(value.data, str) and "headGroupSpec:" in value.data:
            for owner in _kuberay_objects(parse_inner(value, source)):
                yield Found("kuberay", _cluster_spec(owner), owner)


def _other_formats(document: Value, source: Source) -> Iterator[Found]:
    if "available_node_types" in document or "type" in document["provider"]:
        yield Found("launcher", document, document)
        return
    # On its own, inline in a job or service, as the CLI prints it, or one for each cloud resource.
    tops = (document, document["compute_config"], document["config"])
    bodies = [body for top in tops for body in (top, *top["configs"])]
    anyscale = [Found(name, body, document) for body in bodies if (name := _anyscale_schema(body))]
    yield from anyscale or (
        Found("helm", body, document) for body in _chart_values(document, source)
    )


def _anyscale_schema(body: Value) -> str | None:
    if "worker_node_types" in body or isinstance(body["head_node_type"].data, dict):
        return "anyscale-legacy"
    keys = ("head_node", "worker_nodes", "auto_select_worker_config")
    return "anyscale" if any(key in body for key in keys) else None


def _chart_values(document: Value, source: Source) -> list[Value]:
    """Under a parent chart's key, or else at the top, in a Flux HelmRelease or in Argo CD."""
    kind = document["kind"].raw
    tops = [document["spec"]["values"]] if kind == "HelmRelease" else [document]
    for top in argo_values(document, source) if kind in ARGO_KINDS else tops:
        subcharts = [
            child
            for child in top
            if isinstance(child.data, dict)
            and (child.key == "ray-cluster" or ("ray" in str(child.key) and _is_chart(child)))
        ]
        if subcharts or _is_chart(top):
            return subcharts or [top]
    return []


def _is_chart(values: Value) -> bool:
    return (
        "additionalWorkerGroups" in values
        or any(key in values[group] for group in ("head", "worker") for key in _CHART_GROUP_KEYS)
        or values["image"]["repository"].raw.startswith("rayproject/")
    )


def _no_cluster(source_name: str, documents: list[Value]) -> Problem:
    if not documents:
        return Problem(source_name, "the file is empty.", _FORMATS, 1, 1)
    for document in documents[:100]:
        kind, named = document["kind"], document["compute_config"]
        if guess := misspelling_of(kind.raw, KUBERAY_KINDS):
            return kind.problem(f"unknown kind {kind.shown}.", f'Did you mean "{guess}"?')
        if isinstance(named.data, str):
            cause = f"compute_config only names {named.shown}, and describes no nodes."
            return named.problem(cause, "Give that compute config's own file.")
        for entry in list(document)[:100]:
            key = str(entry.key)
            if key not in _TELLING_KEYS and (guess := misspelling_of(key, _TELLING_KEYS)):
                return entry.key_problem(f"unknown key {quoted(key)}.", f'Did you mean "{guess}"?')
    return documents[0].problem("this file describes no Ray cluster.", _FORMATS)

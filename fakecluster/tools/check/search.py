"""Finding the files that hold a cluster, among all the others of a repository."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters import cluster_source
from fakecluster.formats.clusters.detect import Found, find_clusters
from fakecluster.formats.clusters.placeholders import Template
from fakecluster.formats.clusters.read import MAX_BYTES, MAX_VALUES
from fakecluster.formats.clusters.trees import within
from fakecluster.formats.documents import parse_documents
from fakecluster.formats.source import Source
from fakecluster.formats.values import Checker, Value

_DATA_FILE = re.compile(r"\.(tftpl|(ya?ml|json)(\.(j2|jinja2?|tm?pl|template))?)$", re.IGNORECASE)
_INSTALLED_FOLDERS = {".git", ".terraform", "node_modules", "site-packages", "dist-packages"}
# Every cluster file has one of these, so most other files need not be parsed.
_MAY_BE_A_CLUSTER = re.compile(r"(?i)ray|head|worker|provider|available_node_types")
# For a file that is too broken to parse: keys that only a cluster file has.
_SURELY_A_CLUSTER = re.compile(
    r"""\b(?:kind["']?\s*:\s*["']?Ray(?:Cluster|Job|Service|CronJob)["']?\s*(?:[,}#]|$)"""
    r"|(?:headGroupSpec|available_node_types|additionalWorkerGroups|enableInTreeAutoscaling"
    r"""|rayStartParams|groupName|worker_node_types|head_node(?:_type)?)["']?\s*:)""",
    re.MULTILINE,
)
_NAMES_RAY = re.compile(r"(?i)(?<![a-z])(kube)?ray")
_ANYSCALE_KEYS = {"instance_type", "required_resources", "auto_select_worker_config"}
_NOT_RENDERED = re.compile(r"unfilled placeholder|template logic|\{\{ template \}\}")


def is_data_file(path: str) -> bool:
    """Whether the name is that of YAML, of JSON, or of a template for either."""
    return _DATA_FILE.search(path) is not None


def data_files(folder: str) -> Iterator[str]:
    """Yields those at any depth, in order of name. Installed packages are left out."""

    def refuse(error: OSError) -> None:
        raise InputError(Problem(error.filename, f"cannot be read: {error.strerror}."))

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(set(folders) - _INSTALLED_FOLDERS)
        paths = (os.path.normpath(os.path.join(parent, name)) for name in sorted(names))
        yield from (path for path in paths if is_data_file(path) and os.path.isfile(path))


def source_if_cluster(path: str, variables: Mapping[str, object]) -> Source | None:
    """The file's text if it holds a cluster. Raises an InputError if that cannot be told."""
    try:
        source = cluster_source(path)
    except InputError:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise
        with open(path, "rb") as stream:  # it is too large, or is not text
            if seems_a_cluster(stream.read(MAX_BYTES)):
                raise
        return None
    return source if holds_cluster(source, variables) else None


def seems_a_cluster(data: bytes) -> bool:
    """Whether a file that cannot be read as text was meant to be a cluster file."""
    return _SURELY_A_CLUSTER.search(data[:MAX_BYTES].decode(errors="replace")) is not None


def holds_cluster(source: Source, variables: Mapping[str, object]) -> bool:
    """Whether the file describes a cluster's nodes, or is a broken attempt to."""
    if not _MAY_BE_A_CLUSTER.search(source.text):
        return False
    try:
        documents = Template(source, variables).documents(MAX_VALUES, Checker())
    except InputError:
        return _SURELY_A_CLUSTER.search(source.text) is not None
    try:
        return any(_is_rays(found, source) for found in find_clusters(source, documents))
    except InputError as error:
        is_in_part_read = any("other files" in problem.cause for problem in error.problems)
        has_unknown_kind = any(_is_kuberays(each) and "spec" in each for each in documents)
        return is_in_part_read or has_unknown_kind


def why_not_whole(source: Source, problems: Sequence[Problem]) -> Problem | None:
    """Why a file cannot be judged, if another tool has yet to complete it. Otherwise None."""
    unrendered = [each for each in problems if _NOT_RENDERED.search(each.cause + each.remedy)]
    # Template logic also makes the YAML around it look broken.
    if unrendered and (len(unrendered) == len(problems) or "logic" in unrendered[0].cause):
        return unrendered[0]
    if elsewhere := next((each for each in problems if "other files" in each.cause), None):
        return elsewhere
    if _is_patch(Path(source.name)):
        return Problem(source.name, "this is a patch.", "Pipe `kustomize build` in.")
    return None


def _is_rays(found: Found, source: Source) -> bool:
    """A reader trusts a file that it is given, but other tools have a `worker` or a `provider`."""
    body = found.body
    if found.format == "kuberay":
        only_selects = not found.owner["spec"]["clusterSelector"].absent
        return not body.absent or (_is_kuberays(found.owner) and not only_selects)
    if found.format == "launcher":
        return "available_node_types" in body or "cluster_name" in body
    if found.format == "helm":
        is_named = _NAMES_RAY.search(source.name) or _NAMES_RAY.search(source.text)
        return bool(is_named or "head" in body or _SURELY_A_CLUSTER.search(source.text))
    return any(value.key in _ANYSCALE_KEYS for value in within(body))


def _is_kuberays(document: Value) -> bool:
    return document["apiVersion"].raw.startswith("ray.io/")


def _is_patch(path: Path) -> bool:
    """Whether a kustomization in the file's folder, or above it, applies it as a patch."""
    path = path.resolve()
    for folder in path.parents:
        for name in ("kustomization.yaml", "kustomization.yml", "Kustomization"):
            try:
                documents = parse_documents(cluster_source(folder / name))
            except InputError:
                continue
            for document in documents:
                named = [*document["patchesStrategicMerge"]]
                named += (patch["path"] for patch in document["patches"])
                if any(os.path.normpath(folder / each.raw) == str(path) for each in named):
                    return True
    return False

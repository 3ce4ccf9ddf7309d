"""Helm values inside an Argo CD Application."""

from __future__ import annotations

from collections.abc import Iterator

from fakecluster.errors import InputError
from fakecluster.formats.clusters.inner_yaml import open_inner
from fakecluster.formats.clusters.overrides import set_path
from fakecluster.formats.clusters.trees import Substitute, from_plain, put
from fakecluster.formats.documents import resolve_scalar
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value

ARGO_KINDS = ("Application", "ApplicationSet")


def argo_values(document: Value, file: Source) -> Iterator[Value]:
    """Of each source. As in Argo CD, `valuesObject` replaces `values`, and `parameters` win."""
    spec = (
        document["spec"]["template"]["spec"] if "template" in document["spec"] else document["spec"]
    )
    for source in (spec["source"], *spec["sources"]):
        helm = source["helm"]
        values = helm["valuesObject"]
        if values.absent and isinstance(helm["values"].data, str):
            values = open_inner(helm["values"], file)
        if not isinstance(values.data, dict):
            values = from_plain({}, helm)
            if helm["parameters"].data:
                put(helm, "valuesObject", values)
        values.parent = None
        for each in helm["parameters"]:
            text = each["value"].raw
            set_path(values, each["name"].raw, from_plain(resolve_scalar(text), each, Substitute))
        chart = source["chart"].raw
        # In a chart from a Helm repository, values.yaml is the chart's own.
        others = [each for each in helm["valueFiles"] if not (chart and each.raw == "values.yaml")]
        if others and (chart or source["path"].raw).rstrip("/").endswith("ray-cluster"):
            cause = "these values lie in other files, which are not read."
            raise InputError(helm["valueFiles"].problem(cause, "Pipe `helm template` in."))
        yield values

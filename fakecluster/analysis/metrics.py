"""Looks a value up in Prometheus text."""

from __future__ import annotations

from collections.abc import Mapping

from prometheus_client.parser import text_string_to_metric_families

from fakecluster.errors import unknown_name
from fakecluster.spec.pools import ClusterSpec

_SUFFIXES = {"counter": ("_total",), "histogram": ("_bucket", "_count", "_sum")}


def metric_value(text: str, name: str, labels: Mapping[str, str], spec: ClusterSpec) -> float:
    """The sum of the series that have these labels: 0 if the autoscaler has set none yet."""
    families = list(text_string_to_metric_families(text))
    names = {f.name + suffix for f in families for suffix in _SUFFIXES.get(f.type, ("",))}
    if name not in names:
        raise unknown_name("metric", name, (n for n in names if not n.endswith("_created")))
    series = [sample for family in families for sample in family.samples if sample.name == name]
    pools = (spec.head, *spec.pools)
    possible = {
        "NodeType": {pool.name for pool in pools},
        "resource": {"CPU", "GPU", "memory", *(r for pool in pools for r in pool.ray_resources)},
    }
    for key, value in labels.items():
        keys = series[0].labels if series else possible
        if key not in keys:
            raise unknown_name(f"label of {name}", key, keys)
        values = possible.get(key, set()) | {sample.labels[key] for sample in series}
        if value not in values:
            raise unknown_name("pool" if key == "NodeType" else key, value, values)
    return float(sum(s.value for s in series if labels.items() <= s.labels.items()))

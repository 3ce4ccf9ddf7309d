"""A RayCluster's parts, as the operator's rules look at them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fakecluster.formats.clusters.detect import KUBERAY_KINDS
from fakecluster.formats.clusters.environment import V2_SWITCH
from fakecluster.formats.clusters.kuberay_groups import KubeRayGroup
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.trees import nothing_at
from fakecluster.formats.values import Value

Rule = tuple[Value, str, str]  # where, what is wrong, and the remedy


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """A RayCluster's parts, wherever a manifest or the chart's values keep them."""

    owner: Value
    spec: Value
    head: KubeRayGroup
    workers: Sequence[KubeRayGroup]
    values: Value  # the chart's, or else the spec again

    @property
    def groups(self) -> tuple[KubeRayGroup, ...]:
        return self.head, *self.workers

    @property
    def kind(self) -> str:
        return self.owner["kind"].raw

    @property
    def is_kuberays(self) -> bool:
        """Whether the owner is one of KubeRay's own resources, and no chart or wrapper."""
        return self.kind in KUBERAY_KINDS

    @property
    def job(self) -> Value:
        """The spec of the RayJob that the cluster is for. It is absent if there is none."""
        spec = self.owner["spec"]
        jobs = {"RayJob": spec, "RayCronJob": spec["jobTemplate"]}
        return jobs.get(self.kind) or nothing_at(spec)

    @property
    def is_chart(self) -> bool:
        return self.values is not self.spec

    @property
    def annotations(self) -> Value:
        """The RayCluster's. A RayJob and a RayService hand theirs on."""
        return (self.values if self.is_chart else self.owner["metadata"])["annotations"]

    @property
    def fault_tolerance(self) -> Value | None:
        """Its options, if there are any."""
        if self.is_chart:
            options = self.values["gcsFaultTolerance"]
            return options if options["enabled"].data else None
        options = self.spec["gcsFaultToleranceOptions"]
        return None if options.absent else options

    @property
    def has_fault_tolerance(self) -> bool:
        """By its options, or by the older annotation (IsGCSFaultToleranceEnabled)."""
        is_annotated = self.annotations["ray.io/ft-enabled"].raw.lower() == "true"
        return is_annotated or self.fault_tolerance is not None

    @property
    def is_scaling(self) -> bool:
        return self.spec["enableInTreeAutoscaling"].raw.lower() == "true"

    @property
    def version(self) -> Value:
        return self.spec["autoscalerOptions"]["version"]

    def asks_for_v2_by_variable(self) -> bool:
        entry = self.head.variable(V2_SWITCH)
        return entry is not None and entry["value"].raw in ("1", "true")

    def is_ray_before(self, release: tuple[int, int]) -> bool:
        """Also if `rayVersion` is missing or is no version. A placeholder gets the benefit."""
        text = self.spec["rayVersion"].raw
        found = re.match(r"v?(\d{1,4})\.(\d{1,4})", text)
        return (int(found[1]), int(found[2])) < release if found else not find_placeholder(text)

"""A cluster as read from a file: the spec, and what the spec does not keep."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from fakecluster.analysis.sizing import MachineCount, Sizing, size_cluster
from fakecluster.errors import InputError, Problem
from fakecluster.formats.clusters.instance_types import InstanceType
from fakecluster.formats.clusters.leaves import REPORTED, Leaf, subjects_of
from fakecluster.formats.clusters.trees import is_given
from fakecluster.formats.source import Source
from fakecluster.formats.values import Value, printable
from fakecluster.spec.machines import Offering
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.serving import Service
from fakecluster.spec.settings import RunSettings, Spelling, as_flag

DEFAULT_BOOT_S = 60


@dataclass(frozen=True)
class NodeDetails:
    """One kind of node. `machine` is None when its size is not known."""

    resources: Mapping[str, float]  # without zeros, CPU aside, and without CPU if none is declared
    machine: InstanceType | None
    instance_type: str | None = None


@dataclass(frozen=True)
class EntryPoint:
    """What a RayJob's driver asks of a node."""

    resources: Mapping[str, float]
    place: Problem  # without a cause


@dataclass(frozen=True, kw_only=True)
class ClusterFile:
    """What `read_cluster` returns."""

    source: Source
    settings: RunSettings = field(default_factory=RunSettings)  # that it was read with
    format: str  # kuberay, helm, launcher, anyscale or anyscale-legacy
    spec: ClusterSpec
    cloud: str  # whose concurrency groups apply: aws or gce
    nodes: Mapping[str, NodeDetails]  # by pool, the head's included
    offerings: Mapping[str, Offering] = field(default_factory=dict)  # likewise
    evictable: tuple[str, ...] = ()  # the groups that do not forbid Karpenter to evict their pods
    # Where each setting stands: max_workers, idle_timeout_minutes, upscaling_speed, autoscaler,
    # POOL (the pool itself), POOL.min_workers and POOL.max_workers.
    places: Mapping[str, Value]
    body: Value  # the part of the document that holds the cluster
    leaves: Mapping[str, Leaf] = field(default_factory=dict)  # by key, in the file's order
    service: Service = field(default_factory=Service)
    serve_config: Value | None = None  # as it is written, for Serve's schema to judge
    entry_point: EntryPoint | None = None
    quota_caps: Mapping[str, int] = field(default_factory=dict)  # the workers that a quota allows
    are_sizes_known: bool = True  # False if a running node may have more than the file tells
    assumptions: tuple[str, ...] = ()
    warnings: tuple[Problem, ...] = ()
    fatal: tuple[tuple[str, Problem], ...] = ()  # the warnings that fail `check`, with their codes
    other_clusters: tuple[str, ...] = ()  # in the same file; read one with `cluster=NAME`

    @property
    def name(self) -> str:
        """What messages call the file."""
        return self.source.name

    @property
    def notes(self) -> tuple[str, ...]:
        """What a user should know about how the file was read."""
        notes = list(self.assumptions)
        if self.spec.autoscaler is None and self.spec.pools:
            counts = ", ".join(f"{printable(p.name)}: {p.fixed_workers}" for p in self.spec.pools)
            notes.insert(0, f"autoscaling is off, so the cluster stays at its replicas ({counts}).")
        if names := subjects_of(leaf for leaf in self.leaves.values() if leaf.kind == REPORTED):
            notes.append(f"not simulated: {names}.")
        return tuple(notes)

    @property
    def ignored_variables(self) -> list[Problem]:
        """Ray's own variables among what is not simulated, for a caller that shows no notes."""
        reported = (leaf for leaf in self.leaves.values() if leaf.kind == REPORTED)
        places = {name: leaf.place for leaf in reported for name in leaf.subjects}
        return [
            dataclasses.replace(place, cause=f"{printable(name)} is not simulated.")
            for name, place in places.items()
            if name.startswith(("RAY_", "AUTOSCALER_"))
        ]

    def problem(self, setting: str, cause: str, remedy: str = "") -> Problem:
        """A problem at one of `places`, or at the file if it has no such setting."""
        place = self.places.get(setting)
        return Problem(self.name, cause, remedy) if place is None else place.problem(cause, remedy)

    def is_default(self, setting: str) -> bool:
        """Whether neither the file nor an override gives this one of `places`."""
        return setting not in self.places or not is_given(self.places[setting])

    def sizing(self, cloud: str | None = None) -> Sizing:
        """The head plus every pool at its maximum, by machine size."""
        counts = [(self.spec.head.name, 1), *((p.name, p.max_workers) for p in self.spec.pools)]
        return size_cluster(
            (
                MachineCount(name, count, machine.cpus, machine.gpus)
                if (machine := self.nodes[name].machine)
                else MachineCount(name, count, None)
                for name, count in counts
            ),
            cloud or self.cloud,
        )

    def with_autoscaler(self, version: str) -> ClusterFile:
        """A copy that this autoscaler runs, even if the file has autoscaling off."""
        kuberay = copy.deepcopy(self.spec.kuberay)
        if kuberay is not None:
            kuberay["spec"]["enableInTreeAutoscaling"] = True
            kuberay["spec"]["autoscalerOptions"]["version"] = version
        spec = dataclasses.replace(self.spec, autoscaler=version, kuberay=kuberay)
        return dataclasses.replace(self, spec=spec)

    def unless_capped(self, spell: Spelling = as_flag) -> ClusterFile:
        """Itself, or an InputError if the file's max_workers would defeat an override of a pool."""
        limit = self.spec.max_workers
        if self.spec.autoscaler and limit is not None and not self._is_override("max_workers"):
            for pool, setting in itertools.product(self.spec.pools, ("min_workers", "max_workers")):
                key, count = f"{pool.name}.{setting}", getattr(pool, setting)
                if count > limit and self._is_override(key):
                    cause = f"the file's max_workers caps all pools together at {limit}."
                    remedy = (
                        f"Raise that too, with {spell('overrides', 'max_workers', str(count))}."
                    )
                    raise InputError(self.problem(key, cause, remedy))
        return self

    def _is_override(self, setting: str) -> bool:
        return setting in self.places and self.places[setting].source != self.name

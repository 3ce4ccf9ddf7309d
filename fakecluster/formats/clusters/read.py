"""From a path to a ClusterFile: parse, detect the format, apply overrides, read."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, cast

from fakecluster.errors import InputError, Problem, nearest
from fakecluster.formats.clusters import anyscale, helm, kuberay, launcher
from fakecluster.formats.clusters.accounts import tables_for, written_leaves
from fakecluster.formats.clusters.admission import quotas_for
from fakecluster.formats.clusters.cluster_file import ClusterFile
from fakecluster.formats.clusters.detect import Found, find_clusters
from fakecluster.formats.clusters.inner_yaml import open_inner
from fakecluster.formats.clusters.leaves import account_for
from fakecluster.formats.clusters.overrides import (
    CLUSTER_SETTINGS,
    POOL_SETTINGS,
    is_common_setting,
    override_value,
    set_path,
)
from fakecluster.formats.clusters.placeholders import Template
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.clusters.serve_config import ServeConfig
from fakecluster.formats.clusters.trees import first_present, within
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.record.explanation import some_of
from fakecluster.spec.machines import Offering
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.settings import ClusterSettings, RunSettings, Spelling, applied, as_flag

MAX_BYTES = 4 * 2**20
MAX_VALUES = 200_000

_READERS: dict[str, Callable[[Reading, Found], ClusterSpec | None]] = {
    "kuberay": kuberay.read_manifest,
    "helm": helm.read_values,
    "launcher": launcher.read_launcher,
    "anyscale": anyscale.read_compute_config,
    "anyscale-legacy": anyscale.read_compute_config,
}
_DEFAULTS = {"helm": helm.add_defaults, "launcher": launcher.add_defaults}
# Others follow from these settings, so the reader gets each as an override: its key and its unit.
_AS_OVERRIDES = {
    "max_workers": ("max_workers", 1),
    "upscaling_speed": ("upscaling_speed", 1),
    "idle_timeout_s": ("idle_timeout_minutes", 60),
}
# Ray takes each of a group's resources from the first of several places that has it.
_OUTRANKED = re.compile(r"\.((limits|requests)\.\S*(cpu|gpu|tpu|memory)|num-[cg]pus)$")


def read_cluster(
    path: str | os.PathLike[str] | Source,
    variables: Mapping[str, object] | None = None,
    overrides: Mapping[str, object] | None = None,
    *,
    cluster: str | None = None,
    machines: Mapping[str, str] | None = None,
    reserved: Mapping[str, float] | None = None,
    spell: Spelling = as_flag,
) -> ClusterFile:
    """Read a cluster file of any format, or raise an InputError with all its problems.

    `variables` fill placeholders, `overrides` replace settings, and `cluster` names one of
    several clusters in the file. `machines` and `reserved` are as in FileSettings. To read standard
    input more than once, pass `cluster_source("-")`.
    """
    source = path if isinstance(path, Source) else cluster_source(path)
    template = Template(source, variables or {})
    values = {key: override_value(key, given, spell) for key, given in (overrides or {}).items()}
    reading = Reading(
        {key: value for key, value in values.items() if is_common_setting(key)}, spell
    )
    reading.machines, reading.reserved = machines or {}, reserved or {}
    documents = template.documents(MAX_VALUES, reading)
    try:
        clusters = _by_name(find_clusters(source, documents))
    except InputError as error:
        raise InputError(*reading.problems or error.problems) from None
    chosen = _choose(source, clusters, cluster)
    found = clusters.pop(chosen)
    found = dataclasses.replace(found, quotas=tuple(quotas_for(found.owner, documents)))
    for other in clusters.values():
        if other.body is not found.owner:
            reading.excuse(other.body, "it describes another cluster")
    if clusters and cluster is None:
        cause = f"the file has {len(clusters) + 1} clusters; this is the first, {quoted(chosen)}."
        remedy = f"Choose another with {spell('cluster')}: {printable(', '.join(clusters), 300)}."
        reading.warn(found.owner.problem(cause, remedy))
    if found.format in _DEFAULTS:
        _DEFAULTS[found.format](found.body)
    serve = ServeConfig(reading, found.owner, source)
    _open_runtime_env(found, source)
    new_keys = _set_paths(reading, found.body, values, serve)
    leaves = written_leaves(found)  # now, since a reader may rearrange the document
    service = serve.service()
    spec = _READERS[found.format](reading, found)
    if reading.nodes:  # or else the reader gave up before it came to the overrides
        _check_overrides(reading, values, new_keys)
    reading.finish()
    assert spec is not None, "a reader gives up only after noting a problem"
    if machines and spec.kuberay is None:
        cause = "only pods are packed onto machines, and this file has none."
        remedy = f"Change a node's instance type with {spell('overrides')}."
        raise InputError(Problem(spell("machines"), cause, remedy))
    _remark_on_variables(reading, template)
    spec = _with_idle_timeout_everywhere(reading, spec, source.name)
    if reading.unread_models:
        reading.notes.append(
            f"Ray finds the accelerator {some_of(reading.unread_models)}, but the autoscaler is "
            "not told, and adds no node for work that asks for one by name."
        )
    return ClusterFile(
        source=source,
        format=found.format,
        spec=spec,
        cloud=reading.cloud,
        nodes=reading.nodes,
        offerings={name: reading.offerings.get(name, Offering()) for name in spec.pool_names},
        evictable=tuple(reading.evictable),
        places=reading.places,
        body=found.body,
        leaves=account_for(leaves, tables_for(found), reading.used, reading.verdicts),
        service=service,
        serve_config=None if serve.root.absent else serve.root,
        entry_point=reading.entry_point,
        quota_caps=reading.quota_caps,
        are_sizes_known=reading.are_sizes_known,
        assumptions=tuple(dict.fromkeys(reading.notes)),
        warnings=tuple(reading.warnings),
        fatal=tuple(reading.fatal),
        other_clusters=tuple(clusters),
    )


def read_with_settings(
    path: str | os.PathLike[str] | Source, settings: ClusterSettings, spell: Spelling = as_flag
) -> ClusterFile:
    """Read a cluster file, and apply every setting to it."""
    overrides, given = dict(settings.get("overrides", {})), dict[str, Any](settings)
    for name, (key, unit) in _AS_OVERRIDES.items():
        if name in given and key in overrides:
            cause = f"{spell('overrides', key)} sets the same."
            raise InputError(Problem(spell(name), cause, "Keep one of them."))
        if name in given:
            overrides[key] = given[name] if unit == 1 else given[name] / unit
    others: dict[str, Any] = {name: given.get(name) for name in ("cluster", "machines", "reserved")}
    file = read_cluster(path, settings.get("variables"), overrides, **others, spell=spell)
    if version := settings.get("autoscaler"):
        file = file.with_autoscaler(version)
    try:
        spec = applied(file.spec, settings, spell)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(Problem(file.name, printable(str(error), 1000))) from None
    return dataclasses.replace(file, spec=spec, settings=cast(RunSettings, settings))


def cluster_source(path: str | os.PathLike[str]) -> Source:
    """A cluster file's text, within the size limit for such files."""
    return read_source(path, MAX_BYTES)


def cluster_names(source: Source, variables: Mapping[str, object]) -> list[str]:
    """What `cluster` may be for this file. Empty if it is too broken to tell."""
    try:
        documents = Template(source, variables).documents(MAX_VALUES, Reading({}))
        return list(_by_name(find_clusters(source, documents)))
    except InputError:
        return []


def _by_name(clusters: list[Found]) -> dict[str, Found]:
    named: dict[str, Found] = {}
    for number, found in enumerate(clusters, start=1):
        named[f"{found.name}#{number}" if found.name in named else found.name] = found
    return named


def _choose(source: Source, clusters: Mapping[str, Found], name: str | None) -> str:
    if name is None or name in clusters:
        return next(iter(clusters)) if name is None else name
    remedy = f"It has: {printable(', '.join(clusters), 300)}."
    raise InputError(Problem(source.name, f"no cluster is named {quoted(name)}.", remedy))


def _open_runtime_env(found: Found, source: Source) -> None:
    """Give a RayJob's runtimeEnvYAML leaves of its own. The operator's rules judge a broken one."""
    text = (found.body.parent or found.body)["runtimeEnvYAML"]
    if isinstance(text.data, str):
        with contextlib.suppress(InputError):
            open_inner(text, source)


def _set_paths(
    reading: Reading, body: Value, values: Mapping[str, Value], serve: ServeConfig
) -> set[str]:
    """Apply the overrides of the file's own keys, and return the keys that it did not have."""
    new_keys = set()
    for key, value in values.items():
        try:
            if key in reading.settings:
                reading.required(value, "Give a number.")
            elif "." in key and (deployment := serve.deployment_named(key.partition(".")[0])):
                if not set_path(deployment, key.partition(".")[2], value):
                    new_keys.add(key)
            elif not set_path(body, key, value):
                new_keys.add(key)
        except InputError as error:
            reading.add(error.problems[0])
    return new_keys


def _check_overrides(reading: Reading, values: Mapping[str, Value], new_keys: set[str]) -> None:
    """An override that nothing read would leave the user testing the wrong cluster."""
    of_pools = [f"{pool}.{setting}" for pool in reading.nodes for setting in POOL_SETTINGS]
    settings = [*CLUSTER_SETTINGS, *(name for name in of_pools if name in reading.places)]
    reported = {problem.source for problem in reading.problems}
    for key, value in values.items():
        is_read = key in settings or not reading.used.isdisjoint(within(value))
        if is_read or value.source in reported:
            continue
        reading.warnings = [each for each in reading.warnings if each.source != value.source]
        if key in new_keys or key in reading.settings:
            neighbours = _neighbours(key, value) if key in new_keys else []
            guess = nearest(key[:200], [*settings, *neighbours])
            remedy = f"Give one of the file's own keys, or: {printable(', '.join(settings), 300)}."
            hint = f"Did you mean {quoted(guess)}?" if guess else remedy
            reading.add(value.problem("there is no such setting.", hint))
        elif _OUTRANKED.search(value.path):
            cause = "the group's `resources`, rayStartParams or limits outrank this key."
            reading.add(value.problem(cause, "Override the first of those that it has."))
        elif isinstance(value.data, str | int | float):
            reading.warn(value.problem("this key has no effect on the simulation."))


def _with_idle_timeout_everywhere(reading: Reading, spec: ClusterSpec, file: str) -> ClusterSpec:
    """Drop the file's timeouts for single pools, which would hide an override of the cluster's."""
    if reading.places["idle_timeout_minutes"].source == file:
        return spec
    for pool in spec.pools:
        place = reading.places[pool.name]
        own = first_present(place["idle_timeout_s"], place["idleTimeoutSeconds"])
        if pool.idle_timeout_s is not None and own.source == file:
            spec = spec.with_pool(pool.name, idle_timeout_s=None)
            reading.notes.append(f"your idle timeout also replaces that of {quoted(pool.name)}.")
    return spec


def _neighbours(key: str, value: Value) -> list[str]:
    """The key as it would be with its first new step replaced by each that the file has there."""
    first_new = value
    while first_new.parent is not None and first_new.parent.source == value.source:
        first_new = first_new.parent
    siblings = first_new.parent or ()
    before, _, after = key.rpartition(str(first_new.key))
    return [f"{before}{each.key}{after}" for each in siblings if each.source != value.source]


def _remark_on_variables(reading: Reading, template: Template) -> None:
    for value, placeholder in template.defaults_taken.items():
        if value in reading.used:
            name, default = printable(placeholder.name), printable(str(placeholder.default))
            option = reading.spell("variables", name, "VALUE")
            reading.notes.append(f"{name} takes its default, {default}. Change it with {option}.")
    for name in template.variables:
        if name not in template.names:
            guess = nearest(name[:100], sorted(template.names)[:1000])
            cause = f"{template.source.name} has no such placeholder."
            remedy = f"Did you mean {quoted(guess)}?" if guess else ""
            reading.warn(Problem(reading.spell("variables", printable(name)), cause, remedy))

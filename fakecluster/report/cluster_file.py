"""A cluster file's pools and size, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fakecluster.analysis.sizing import Sizing
from fakecluster.errors import Problem
from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.clusters.leaves import HARMLESS, REPORTED, USED, Leaf, subjects_of
from fakecluster.formats.values import printable, quoted
from fakecluster.report.figures import aligned
from fakecluster.spec.pools import UNBOUNDED, Pool

_OWN_COLUMNS = ("CPU", "GPU", "memory")
_CLASSES = {USED: "used", HARMLESS: "harmless", REPORTED: "not simulated"}


def as_json(file: ClusterFile, sizing: Sizing) -> dict[str, Any]:
    return {
        "format": file.format,
        "head": {"resources": file.nodes[file.spec.head.name].resources},
        "pools": {
            pool.name: {
                "resources": file.nodes[pool.name].resources,
                "min": pool.min_workers,
                "max": pool.max_workers,
            }
            for pool in file.spec.pools
        },
        "totals": {"cpus": sizing.cpus, "gpus": sizing.gpus},
        "concurrency_group": {"name": sizing.group.name, "limit": sizing.group.limit},
    }


def as_text(file: ClusterFile, sizing: Sizing) -> str:
    spec = file.spec
    facts = [file.format, "autoscaling off"]
    if spec.autoscaler is not None:
        facts[1:] = [f"autoscaler {spec.autoscaler}", f"idle timeout {spec.idle_timeout_s:g}s"]
        if spec.max_workers is not None:
            facts.append(f"max_workers {spec.max_workers}")
    totals = "unknown"
    if sizing.cpus is not None and sizing.gpus is not None:
        totals = f"{_amount(sizing.cpus)} CPU, {_amount(sizing.gpus)} GPU"
    return "\n".join(
        [
            f"{printable(file.name, 500)}: {', '.join(facts)}",
            "",
            *_table_lines(file),
            "",
            f"Machines at most:   {totals}",
            f"Concurrency group:  {sizing.group.name} (limit {sizing.group.limit})",
        ]
    )


def keys_as_json(file: ClusterFile) -> dict[str, Any]:
    return {
        key: {"class": leaf.kind, "reason": leaf.reason, "line": leaf.place.line}
        for key, leaf in file.leaves.items()
    }


def keys_as_text(file: ClusterFile, each_key: bool) -> str:
    """How many keys each class has, and then each key, or else the reasons for those not used."""
    by_kind: dict[str, dict[str, Leaf]] = {kind: {} for kind in _CLASSES}
    for key, leaf in file.leaves.items():
        by_kind[leaf.kind][key] = leaf
    counts = ", ".join(f"{len(by_kind[kind]):,} {name}" for kind, name in _CLASSES.items())
    lines = [f"Keys:               {counts}"]
    for kind, leaves in by_kind.items():
        by_reason: dict[str, list[Leaf]] = {}
        for leaf in leaves.values():
            by_reason.setdefault(leaf.reason, []).append(leaf)
        if each_key:
            rows = [(printable(key, 400), leaf.reason) for key, leaf in leaves.items()]
        else:
            rows = [(subjects_of(alike), reason) for reason, alike in by_reason.items() if reason]
        if rows:
            lines += ["", _CLASSES[kind].capitalize()]
            lines += [f"  {name}: {reason}" if reason else f"  {name}" for name, reason in rows]
    return "\n".join(lines)


def sizing_warnings(file: ClusterFile, sizing: Sizing) -> list[Problem]:
    """Why there are no totals."""
    outcome = "so there are no totals and the concurrency group is the fallback."
    warnings = [
        file.problem(
            f"{pool}.max_workers",
            f"pool {quoted(pool)} is unbounded, {outcome}",
            f"Give it a maximum, or try one with --set {printable(pool)}.max_workers=N.",
        )
        for pool in sizing.unbounded
    ]
    for pool in sizing.unknown:
        instance_type = file.nodes[pool].instance_type
        reason = f"instance type {quoted(instance_type)}" if instance_type else "no CPU count"
        cause = f"the machine size of pool {quoted(pool)} is unknown ({reason}), {outcome}"
        warnings.append(file.problem(pool, cause))
    return warnings


def _table_lines(file: ClusterFile) -> list[str]:
    rows = [_row(file, file.spec.head, is_head=True)]
    rows += [_row(file, pool, is_head=False) for pool in file.spec.pools]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    sides = ["right" if c in ("Min", "Max", "CPU", "GPU", "Memory") else "left" for c in columns]
    return aligned([columns, *([row[c] for c in columns] for row in rows)], sides, 400).splitlines()


def _row(file: ClusterFile, pool: Pool, *, is_head: bool) -> dict[str, str]:
    node = file.nodes[pool.name]
    least, most = (1, 1) if is_head else (pool.min_workers, pool.max_workers)
    memory = node.resources.get("memory")
    others = {name: amount for name, amount in node.resources.items() if name not in _OWN_COLUMNS}
    return {
        "Pool": f"{pool.name} (head)" if is_head else pool.name,
        "Min": str(least),
        "Max": "unbounded" if most >= UNBOUNDED else str(most),
        "CPU": _amount(node.resources.get("CPU", 0)),
        "GPU": _amount(node.resources.get("GPU", 0)),
        "Memory": f"{memory / 2**30:,.1f} GiB" if memory else "",
        "Instance type": node.instance_type or "",
        "Other resources": _listed({name: _amount(amount) for name, amount in others.items()}),
        "Labels": _listed(pool.labels),
    }


def _listed(pairs: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in pairs.items())


def _amount(amount: float) -> str:
    return str(int(amount)) if amount % 1 == 0 else f"{amount:g}"

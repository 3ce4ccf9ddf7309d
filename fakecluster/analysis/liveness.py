"""What a healthy cluster would not leave as it is."""

from __future__ import annotations

from fakecluster.record.explanation import Cause, Explanation

# Work may wait for these for good: no launch that the configuration allows would help.
_INFEASIBLE = frozenset(
    {
        "too_small",
        "unknown_resource",
        "unknown_label",
        "memory_unknown",
        "pool_max",
        "cluster_max",
        "no_autoscaler",
        "cannot_spread",
        "group_too_large",
        "request_too_large",
        "group_not_placed",
        "bundle_full",
        "node_affinity",
        "job_order",
        "fair_share",
        "busy",
        "undeclared",
    }
)
_RUNNING = frozenset({"task", "job"})
_IN_USE = _RUNNING | {"actor", "placement_group", "object"}
_KEPT = frozenset({"min_workers", "request_resources", "no_autoscaler"})


def unmet_demands(explanation: Explanation) -> list[tuple[str, Cause]]:
    pending = explanation.pending
    return [(each.summary, each.cause) for each in pending if each.cause.code not in _INFEASIBLE]


def surplus_nodes(explanation: Explanation) -> list[tuple[str, Cause]]:
    """Those that hold nothing and that no setting keeps, and those that have yet to join."""
    return [
        (node.name, node.causes[0])
        for node in explanation.nodes
        if node.causes[0].code not in _KEPT and not any(c.code in _IN_USE for c in node.causes)
    ]


def is_at_rest(explanation: Explanation) -> bool:
    busy = not _RUNNING.isdisjoint(explanation.codes)
    return not (busy or unmet_demands(explanation) or surplus_nodes(explanation))

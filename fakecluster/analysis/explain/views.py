"""Work that a pool's running nodes could hold, though the autoscaler does not think so."""

from __future__ import annotations

import dataclasses

from fakecluster.analysis.explain.fitting import Room, empty_node, how_many_fit
from fakecluster.record.explanation import Cause, some_of
from fakecluster.record.snapshot import Ask, Snapshot
from fakecluster.spec.labels import NODE_GROUP_LABEL


def undeclared(snapshot: Snapshot, ask: Ask) -> Cause | None:
    """None if the autoscaler would launch some pool for it, or if no pool's node could hold it."""
    spec = snapshot.spec
    read = ask if spec.autoscaler == "v2" else dataclasses.replace(ask, selectors=((),))
    if spec.autoscaler is None or any(how_many_fit(read, empty_node(p)) for p in spec.pools):
        return None
    knows_its_pool = NODE_GROUP_LABEL in snapshot.machines[0].labels
    for pool in spec.pools:
        node = spec.as_running(pool)
        labels = {**({NODE_GROUP_LABEL: pool.name} if knows_its_pool else {}), **node.labels}
        if how_many_fit(ask, Room(pool.name, node.ray_resources, labels)):
            stated = empty_node(pool)
            lacks = [
                f"{node.ray_resources[name]:g} {name}"
                for name, amount in ask.resources.items()
                if stated.has(name) < amount
            ]
            keys = (each.key for selector in read.selectors for each in selector)
            lacks += [f"the label {key}" for key in dict.fromkeys(keys) if key not in pool.labels]
            return Cause(
                "undeclared",
                f'a running node of pool "{pool.name}" has {some_of(lacks)}, but the autoscaler '
                "does not read that from the pool, and so adds no node for this work",
            )
    return None

"""Which table of keys applies to which part of a file."""

from __future__ import annotations

from fakecluster.formats.clusters import kuberay_keys, machine_keys
from fakecluster.formats.clusters.detect import Found
from fakecluster.formats.clusters.leaves import Table, Trail, trails_of
from fakecluster.formats.values import Value

# By format: the table of the document, and that of the part which holds the cluster.
_TABLES = {
    "kuberay": (kuberay_keys.WRAPPER, kuberay_keys.CLUSTER),
    "helm": (kuberay_keys.AROUND_CHART, kuberay_keys.CHART),
    "launcher": (machine_keys.LAUNCHER, machine_keys.LAUNCHER),
    "anyscale": (machine_keys.AROUND_COMPUTE_CONFIG, machine_keys.COMPUTE_CONFIG),
    "anyscale-legacy": (machine_keys.AROUND_COMPUTE_CONFIG, machine_keys.COMPUTE_CONFIG),
}


def tables_for(found: Found) -> dict[Value, Table]:
    """The tables, by the value at which each begins."""
    around, own = _TABLES[found.format]
    around = kuberay_keys.BY_KIND.get(found.owner["kind"].raw, around)
    return {found.owner: around, found.body: own} | dict.fromkeys(found.quotas, kuberay_keys.QUOTA)


def written_leaves(found: Found) -> list[tuple[str, Trail]]:
    """The leaves of the cluster's document, and of the quotas that bear on it."""
    leaves = trails_of(found.owner)
    for quota in found.quotas:
        leaves += trails_of(quota, f"ResourceQuota[{quota['metadata']['name'].raw}]")
    return leaves

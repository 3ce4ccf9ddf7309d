"""How a worker learns which of its node's accelerators are its own (ray._private.accelerators)."""

from __future__ import annotations

from collections.abc import Mapping

from fakecluster.world.leases import Lease

VARIABLES = {
    "GPU": "CUDA_VISIBLE_DEVICES",
    "HPU": "HABANA_VISIBLE_MODULES",
    "NPU": "ASCEND_RT_VISIBLE_DEVICES",
    "RBLN": "RBLN_DEVICES",
    "TPU": "TPU_VISIBLE_CHIPS",
    "neuron_cores": "NEURON_RT_VISIBLE_CORES",
}


def names_in(variables: Mapping[str, str]) -> dict[str, list[str]]:
    """By resource, the devices that a node or a runtime_env was confined to."""
    return {name: variables[v].split(",") for name, v in VARIABLES.items() if variables.get(v)}


def variables_for(lease: Lease, given: Mapping[str, str]) -> dict[str, str]:
    """`given`: the variables that the worker would otherwise start with."""
    assert lease.node is not None
    found, names = {}, names_in(given)
    for resource, shares in lease.devices.items():
        variable = VARIABLES.get(resource)
        is_off = given.get(f"RAY_EXPERIMENTAL_NOSET_{variable}", "").lower() in ("1", "true")
        has_all_chips = resource == "TPU" and len(shares) == len(lease.node.capacity.devices["TPU"])
        if variable is None or is_off or has_all_chips:
            continue
        ids = [str(index) for index in sorted(shares)]
        if known := names.get(resource):
            ids = [known[index] for index in sorted(shares)] if max(shares) < len(known) else known
        found[variable] = ",".join(ids)
    return found

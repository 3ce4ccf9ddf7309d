"""How a worker learns which of its node's accelerators are its own (ray._private.accelerators)."""

from __future__ import annotations

from collections.abc import Mapping

from fakecluster.sim.world.leases import Lease

VARIABLES = {
    "GPU": "CUDA_VISIBLE_DEVICES",
    "HPU": "HABANA_VISIBLE_MODULES",
    "NPU": "ASCEND_RT_VISIBLE_DEVICES",
    "RBLN": "RBLN_DEVICES",
    "TPU": "TPU_VISIBLE_CHIPS",
    "neuron_cores": "NEURON_RT_VISIBLE_CORES",
}
_ON_ZERO, _NOSET = "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "RAY_EXPERIMENTAL_NOSET_"


def _is_on(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "").lower() in ("1", "true")


def names_in(variables: Mapping[str, str]) -> dict[str, list[str]]:
    """By resource, the devices that a node or a runtime_env was confined to."""
    given = {name: variables[v] for name, v in VARIABLES.items() if v in variables}
    return {name: listed.split(",") if listed else [] for name, listed in given.items()}


def variables_for(
    lease: Lease, given: Mapping[str, str], names: Mapping[str, list[str]]
) -> dict[str, str]:
    """`given` are the worker's variables, and `names` what `names_in` found when it started."""
    assert lease.node is not None
    found: dict[str, str] = {}
    is_set_on_zero = _is_on(given, _ON_ZERO)
    if not (lease.devices or is_set_on_zero):
        return found
    for resource, variable in VARIABLES.items():
        shares = lease.devices.get(resource, {})
        if not (shares or is_set_on_zero) or _is_on(given, f"{_NOSET}{variable}"):
            continue
        if resource == "TPU" and shares and len(shares) == len(lease.node.capacity.devices["TPU"]):
            continue
        ids = [str(index) for index in sorted(shares)]
        if shares and (known := names.get(resource)) is not None:
            ids = [known[index] for index in sorted(shares)] if max(shares) < len(known) else known
        found[variable] = ",".join(ids)
    return found

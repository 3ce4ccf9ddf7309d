"""What a cluster takes from the environment that it is started in, as Ray's processes would."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.resource_and_label_spec import ResourceAndLabelSpec

from fakecluster.rayside.stand_ins import do_nothing
from fakecluster.sim.patching.table import BriefPatchTable, PatchTable
from fakecluster.spec import system
from fakecluster.spec.pools import ClusterSpec

PATCHES, _OFFLINE = PatchTable(), BriefPatchTable()
_OFFLINE.value("ray._private.accelerators.tpu:_get_tpu_metadata", do_nothing, "It asks a cloud.")
_OUT_OF_BAND = "allow_out_of_band_object_ref_serialization"


def with_environment(spec: ClusterSpec) -> ClusterSpec:
    """The spec's own settings come first. Warns of each one that is not simulated."""
    variables = system.in_environment(os.environ)
    variables.pop(_OUT_OF_BAND, None)  # Ray's Python reads it, though it is in lower case
    for name in system.OF_A_NODE & variables.keys():  # each node reads these for itself
        system.SystemSettings.read({name: variables.pop(name)})  # raises if it cannot be read
    config = {**variables, **spec.system_config}
    for name in system.not_obeyed(config):
        given = f'_system_config["{name}"]' if name in spec.system_config else f"RAY_{name}"
        warnings.warn(
            f"{given} is not simulated, and has no effect. Real Ray may give another result.",
            stacklevel=2,
        )
    return dataclasses.replace(spec, system_config=config) if variables else spec


@PATCHES.computed("ray._private.serialization:ALLOW_OUT_OF_BAND_OBJECT_REF_SERIALIZATION")
@PATCHES.computed("ray._common.serialization:ALLOW_OUT_OF_BAND_OBJECT_REF_SERIALIZATION")
def _allows_out_of_band(*, original: bool) -> bool:
    """Ray reads this one at import, which in a real worker comes after the test has set it."""
    return bool(ray_constants.env_bool(f"RAY_{_OUT_OF_BAND}", original))


def default_labels(has_tpus: bool = False) -> dict[str, str]:
    """By Ray's own rules, from the environment alone: no device or cloud is asked."""
    if not has_tpus:
        return dict(ResourceAndLabelSpec._get_default_labels(None))
    from ray._private.accelerators import tpu

    with _OFFLINE.applied():
        return dict(ResourceAndLabelSpec._get_default_labels(tpu.TPUAcceleratorManager))


class Config:
    """Stands in for `ray._config`, which a real process fills from its cluster's settings."""

    def __init__(self, read_config: Callable[[], Mapping[str, Any]]) -> None:
        self._real = ray._config
        self._read_config = read_config

    def __getattr__(self, name: str) -> Any:
        read = getattr(self._real, name)
        if name not in (config := self._read_config()):
            return read
        return lambda: system.parsed(name, config[name], type(read()))

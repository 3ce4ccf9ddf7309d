"""Applies what Ray's autoscaler would have read from its environment when it was imported."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from ray.autoscaler._private import constants

from fakecluster.errors import unknown_name
from fakecluster.rayside.autoscaler.seams import PACKAGE
from fakecluster.sim.patching.copies import rebind_constant
from fakecluster.sim.patching.undo import MissingTargets, Patches, require

_RECONCILE_PREFIX = "RAY_AUTOSCALER_RECONCILE_"
# Constants that Ray binds as default arguments: (module, class, parameter).
_V1 = ("ray.autoscaler._private.autoscaler", "StandardAutoscaler")
_V2 = ("ray.autoscaler.v2.instance_manager.node_provider", "NodeProviderAdapter")
_TRACKER = (
    "ray.autoscaler._private.node_provider_availability_tracker",
    "NodeProviderAvailabilityTracker",
)
_RECONCILE = ("ray.autoscaler.v2.instance_manager.config", "InstanceReconcileConfig")
_DEFAULT_ARGUMENTS = {
    "AUTOSCALER_MAX_LAUNCH_BATCH": [
        (*_V1, "max_launch_batch"),
        (*_V2, "max_launch_batch_per_type"),
    ],
    "AUTOSCALER_MAX_CONCURRENT_LAUNCHES": [
        (*_V1, "max_concurrent_launches"),
        (*_V2, "max_concurrent_launches"),
    ],
    "AUTOSCALER_MAX_NUM_FAILURES": [(*_V1, "max_failures")],
    "AUTOSCALER_NODE_AVAILABILITY_MAX_STALENESS_S": [(*_TRACKER, "ttl")],
}


def in_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """A real monitor is a new process, and reads these as they are when its cluster starts."""
    found = {name: text for name, text in variables.items() if "AUTOSCALER_" in name}
    found.pop("AUTOSCALER_METRIC_PORT", None)  # always set, and not worth an import of v2
    return {name: found[name] for name in found.keys() & _known_settings()} if found else {}


def apply(settings: Mapping[str, str | float], patches: Patches) -> None:
    for name, text in settings.items():
        if name not in (known := _known_settings()):
            raise unknown_name("autoscaler setting in this Ray", name, known)
        value = sys.maxsize if str(text) == "inf" else int(text)
        defaults = _DEFAULT_ARGUMENTS.get(name, [])
        if name.startswith(_RECONCILE_PREFIX):
            defaults = [(*_RECONCILE, name.removeprefix(_RECONCILE_PREFIX).lower())]
        else:
            rebind_constant(PACKAGE, name, value, patches)
        for module_name, class_name, parameter in defaults:
            if module_name in sys.modules:
                owner = require(sys.modules[module_name], class_name)
                set_default(owner.__init__, parameter, value, patches)


def set_default(function: Any, parameter: str, value: object, patches: Patches) -> None:
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    if parameter not in defaults:
        raise MissingTargets(f"{function.__module__}:{function.__qualname__}({parameter}=)")
    patches.callback(setattr, function, "__defaults__", function.__defaults__)
    function.__defaults__ = tuple({**defaults, parameter: value}.values())


def _known_settings() -> list[str]:
    from ray.autoscaler.v2.instance_manager.config import InstanceReconcileConfig

    timeouts = dataclasses.fields(InstanceReconcileConfig)
    numbers = [n for n, v in vars(constants).items() if "AUTOSCALER_" in n and isinstance(v, int)]
    fixed = ("AUTOSCALER_METRIC_PORT", "AUTOSCALER_UPDATE_INTERVAL_S")  # set by other means
    return [
        *(name for name in numbers if name not in fixed),
        *(_RECONCILE_PREFIX + timeout.name.upper() for timeout in timeouts),
    ]

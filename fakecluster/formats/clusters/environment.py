"""What a file's environment variables set: the autoscaler's, and the head's system config."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value
from fakecluster.spec import system

V2_SWITCH = "RAY_enable_autoscaler_v2"
_INTERVAL = "AUTOSCALER_UPDATE_INTERVAL_S"
_NUMBER = re.compile(r"[0-9]{1,9}")
_UNREADABLE = "this setting, or a value that cannot be read"
_NO_OUTCOME = "it tunes sockets, logs or metrics"


class Variable(NamedTuple):
    text: str
    place: Value  # the entry or the command that sets it
    is_for_all_nodes: bool = False  # it stands for a key of `--system-config`


Variables = dict[str, Variable]


def autoscaler_environment(reading: Reading, variables: Variables) -> dict[str, Any]:
    """The autoscaler's settings among its variables, as ClusterSpec takes them."""
    own = {name: each.text for name, each in variables.items() if "AUTOSCALER_" in name}
    numbers = {name: int(text) for name, text in own.items() if _NUMBER.fullmatch(text)}
    numbers |= {name: sys.maxsize for name, text in own.items() if text == "inf"}  # as Ray has it
    numbers.pop("AUTOSCALER_METRIC_PORT", None)
    obeyed = {name: numbers[name] for name in autoscaler_settings(own) if name in numbers}
    for name, (_, place, _) in variables.items():
        if name in obeyed or (name == _INTERVAL and name in numbers):
            reading.use(place)
        elif name == "AUTOSCALER_METRIC_PORT":
            reading.excuse(place, _NO_OUTCOME, name)
        else:
            reading.report(place, _UNREADABLE, name)
    interval_s = min(numbers.get(_INTERVAL) or 5, 10**9)
    return {"autoscaler_env": obeyed, "update_interval_s": interval_s}


def system_config(reading: Reading, heads: Variables) -> dict[str, Any]:
    """The settings that the simulation obeys, among the head's variables."""
    config = {}
    for name, text in _system_settings(heads).items():
        place = heads[f"RAY_{name}"].place
        if f"RAY_{name}" == V2_SWITCH:
            reading.use(place)
        elif system.obeyed({name: text}):
            try:
                value = getattr(system.SystemSettings.read({name: text}), name)
                if name not in system.OF_A_NODE or heads[f"RAY_{name}"].is_for_all_nodes:
                    config[name] = value
                reading.use(place)
            except ValueError:
                reading.report(place, _UNREADABLE, f"RAY_{name}")
        elif system.not_obeyed({name: text}):
            reading.report(place, _UNREADABLE, f"RAY_{name}")
        else:
            reading.excuse(place, _NO_OUTCOME, f"RAY_{name}")
    return config


def _system_settings(variables: Variables) -> dict[str, str]:
    return system.in_environment({name: each.text for name, each in variables.items()})


def system_config_variables(reading: Reading, place: Value, text: str = "") -> Variables:
    """The JSON of `--system-config` as the variables that would set the same."""
    if not (text := (text or place.raw).strip()):
        return {}
    try:
        config = json.loads(text.strip("'") if text[0] != '"' else json.loads(text))
        return {f"RAY_{name}": Variable(str(value), place, True) for name, value in config.items()}
    except (ValueError, RecursionError, AttributeError, TypeError):
        reading.warn(place.problem("this system config is no JSON object, and is not simulated."))
        reading.report(place, _UNREADABLE, "system-config")
        return {}


def account_for_worker_settings(reading: Reading, workers: Variables, heads: Variables) -> None:
    """A simulated cluster has one system config, which is the head's. Report what differs.

    The settings that a raylet reads for itself may differ from node to node.
    """
    of_head, alike = _system_settings(heads), {}
    for name, text in _system_settings(workers).items():
        key, setting = f"RAY_{name}", {name: text}
        matters = key != V2_SWITCH and (system.obeyed(setting) or system.not_obeyed(setting))
        if matters and name not in system.OF_A_NODE and of_head.get(name) != text:
            reading.report(workers[key].place, "a system setting that is not the head's", key)
        else:
            alike[key] = workers[key]
    system_config(reading, alike)


def autoscaler_settings(variables: Mapping[str, str]) -> list[str]:
    """Those that the installed Ray's autoscaler reads."""
    if not any("AUTOSCALER_" in name and "METRIC_PORT" not in name for name in variables):
        return []
    from fakecluster.rayside.autoscaler.settings import in_environment

    return sorted(in_environment(variables))


def version_from_environment(heads: Variables) -> str | None:
    """The autoscaler that the head's environment asks for, as RayConfig reads a boolean."""
    if V2_SWITCH not in heads:
        return None
    return "v2" if heads[V2_SWITCH].text.lower() in ("1", "true") else "v1"

"""What a file's environment variables set: the autoscaler's, and the head's system config."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value, printable, quoted
from fakecluster.spec import system

_INTERVAL = "AUTOSCALER_UPDATE_INTERVAL_S"
_NUMBER = re.compile(r"[0-9]{1,9}")
_V2_SWITCH = "enable_autoscaler_v2"


def is_setting(name: str) -> bool:
    return "AUTOSCALER_" in name or bool(system.in_environment({name: ""}))


def environment_settings(
    reading: Reading, autoscalers: Mapping[str, str], heads: Mapping[str, str]
) -> dict[str, Any]:
    """As ClusterSpec takes them. One note names all that might matter and is not obeyed."""
    own = {name: text for name, text in autoscalers.items() if "AUTOSCALER_" in name}
    own.pop("AUTOSCALER_METRIC_PORT", None)
    numbers = {name: int(text) for name, text in own.items() if _NUMBER.fullmatch(text)}
    numbers |= {name: sys.maxsize for name, text in own.items() if text == "inf"}  # as Ray has it
    obeyed = {name: numbers[name] for name in autoscaler_settings(own) if name in numbers}
    left = own.keys() - obeyed.keys() - ({_INTERVAL} & numbers.keys())
    asked, config = system.in_environment(heads), {}
    asked.pop(_V2_SWITCH, None)
    left |= {f"RAY_{name}" for name in system.not_obeyed(asked)}
    for name in system.obeyed(asked):
        try:
            config[name] = getattr(system.SystemSettings.read({name: asked[name]}), name)
        except ValueError:
            left.add(f"RAY_{name}")
    if left:
        names = printable(", ".join(sorted(left)), 400)
        reading.notes.append(f"not simulated, or without a value that can be read: {names}.")
    interval_s = min(numbers.get(_INTERVAL) or 5, 10**9)
    return {"autoscaler_env": obeyed, "update_interval_s": interval_s, "system_config": config}


def system_config_variables(reading: Reading, place: Value, text: str = "") -> dict[str, str]:
    """The JSON of `--system-config` as the variables that would set the same."""
    if not (text := (text or place.raw).strip()):
        return {}
    reading.used.add(place)
    try:
        config = json.loads(text.strip("'") if text[0] != '"' else json.loads(text))
        return {f"RAY_{name}": str(value) for name, value in config.items()}
    except (ValueError, RecursionError, AttributeError, TypeError):
        reading.warn(place.problem("this system config is no JSON object, and is not simulated."))
        return {}


def note_worker_settings(
    reading: Reading, pool: str, workers: Mapping[str, str], heads: Mapping[str, str]
) -> None:
    """A simulated cluster has one system config, which is the head's."""
    own = system.in_environment({n: text for n, text in workers.items() if heads.get(n) != text})
    own.pop(_V2_SWITCH, None)
    if names := [f"RAY_{name}" for name in (*system.obeyed(own), *system.not_obeyed(own))]:
        listed = printable(", ".join(sorted(names)), 400)
        reading.notes.append(f"not simulated, since only {quoted(pool)} sets it: {listed}.")


def autoscaler_settings(variables: Mapping[str, str]) -> list[str]:
    """Those that the installed Ray's autoscaler reads."""
    if not any("AUTOSCALER_" in name and "METRIC_PORT" not in name for name in variables):
        return []
    from fakecluster.rayside.autoscaler.settings import in_environment

    return sorted(in_environment(variables))


def version_from_environment(environment: Mapping[str, str]) -> str | None:
    """The autoscaler that the head's environment asks for, as RayConfig reads a boolean."""
    if (text := environment.get(f"RAY_{_V2_SWITCH}")) is None:
        return None
    return "v2" if text.lower() in ("1", "true") else "v1"

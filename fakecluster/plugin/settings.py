"""From pytest's options and our marker to a backend and a cluster's arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from fakecluster.backends.active import using_backend
from fakecluster.backends.protocol import Backend
from fakecluster.spec.pools import DEFAULT_DELAYS
from fakecluster.spec.settings import TABLE

VERSION_FIXTURE = "fakecluster_autoscaler"
_PATIENCE = "fakecluster_real_block_timeout"
_V2_FLAGS = ("enable_v2", "autoscaler_v2")  # what Ray's own tests call the parameter


def option(config: pytest.Config, name: str) -> Any:
    """Also works before pytest has finished parsing the command line."""
    return getattr(config.known_args_namespace, name, getattr(config.option, name, None))


@contextlib.contextmanager
def backend_for(config: pytest.Config) -> Iterator[Backend]:
    options: dict[str, Any] = {"exact": bool(option(config, "fakecluster_exact"))}
    options["invariants"] = not option(config, "fakecluster_no_invariants")
    options["share_modules"] = option(config, "fakecluster_share_modules") or None
    if config.getini(_PATIENCE):  # infinity turns the limit off
        options["real_block_timeout_s"] = _seconds(config, _PATIENCE, _parse_patience_s)
    options["delays"] = {
        name: _seconds(config, f"fakecluster_{name}", TABLE[name].parse)
        for name in DEFAULT_DELAYS
        if config.getini(f"fakecluster_{name}")
    }
    with using_backend(option(config, "fakecluster_backend"), **options) as backend:
        backend.seed = option(config, "fakecluster_seed") or 0
        yield backend


def _parse_patience_s(text: str) -> float:
    if not (seconds := float(text)) > 0:
        raise ValueError
    return seconds


def _seconds(config: pytest.Config, name: str, parse: Callable[[str], float]) -> float:
    with contextlib.suppress(ValueError):
        return parse(config.getini(name))
    place = f"{config.inipath}: " if config.inipath else ""
    raise pytest.UsageError(
        f"{place}{name} must be a time in seconds, but is {config.getini(name)!r}."
    )


def marker_arguments(item: pytest.Item | pytest.Collector) -> dict[str, Any] | None:
    """The arguments of all the test's markers, the closest winning; None if it has none."""
    # A parameter's marker is closer than its function's, though pytest lists it later.
    of_parameters = item.callspec.marks if hasattr(item, "callspec") else []
    markers = [m for m in (*of_parameters, *item.iter_markers()) if m.name == "fakecluster"]
    arguments: dict[str, Any] = {}
    for marker in reversed(markers):
        if len(marker.args) > 1:
            raise TypeError("The fakecluster marker takes only its pools by position.")
        arguments |= dict(zip(["pools"], marker.args, strict=False), **marker.kwargs)
    return arguments if markers else None


def version_of(item: pytest.Item) -> str | None:
    """The autoscaler that a test has chosen, by the value and not the id of its parameter."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if VERSION_FIXTURE in parameters:
        return parameters[VERSION_FIXTURE]  # type: ignore[no-any-return]
    for flag in _V2_FLAGS:
        if flag in parameters:
            return "v2" if parameters[flag] else "v1"
    chosen = (marker_arguments(item) or {}).get("autoscaler")
    return chosen if isinstance(chosen, str) else None

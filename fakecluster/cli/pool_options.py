"""A cluster without a file: the pools that `--pool` gives, or the default ones."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import printable
from fakecluster.spec.units import parse_resources

if TYPE_CHECKING:
    from fakecluster.formats.source import Source

Pools = Mapping[str, Mapping[str, float]]  # resources, and `min` and `max`
_HEAD = "head"
_MAX_WORKERS = 10
_DEFAULT_POOLS = (
    "head:CPU=4,memory=16GiB",
    "cpu:CPU=16,memory=64GiB,max=100",
    "gpu:CPU=32,GPU=4,memory=256GiB,max=10",
)


def pools_source(given: tuple[str, ...]) -> Source:
    """A launcher file, so that --set and --boot work as on any other."""
    from fakecluster.formats.source import Source

    types: dict[str, Any] = {}
    for name, values in {_HEAD: {"CPU": 0}, **_pools(given or _DEFAULT_POOLS)}.items():
        resources = {"CPU": 0, **values}
        least = resources.pop("min", 0)
        most = resources.pop("max", 0 if name == _HEAD else max(least, _MAX_WORKERS))
        limits = {"min_workers": least, "max_workers": most}
        types[name] = {"resources": resources, "node_config": {}, **limits}
    config = {
        "provider": {"type": "aws"},
        "head_node_type": _HEAD,
        "available_node_types": types,
        "max_workers": None,  # no limit beyond the pools' own
    }
    return Source("--pool" if given else "the default cluster", json.dumps(config))


def which_pools(given: tuple[str, ...]) -> str:
    flags = printable(" ".join(f"--pool {text}" for text in given or _DEFAULT_POOLS), 1000)
    return f"No cluster file was named, so this ran on {'' if given else 'the default: '}{flags}"


def _pools(given: tuple[str, ...]) -> Pools:
    pools: dict[str, dict[str, float]] = {}
    for text in given:
        name, _, settings = text.partition(":")
        try:
            if name in pools:
                raise ValueError("it is given twice")
            pools[name] = parse_resources(settings)
            if any(pools[name].get(limit, 0) % 1 for limit in ("min", "max")):
                raise ValueError("min and max are whole numbers")
            if pools[name].get("min", 0) > pools[name].get("max", float("inf")):
                raise ValueError("min is above max")
        except ValueError as error:
            cause = printable(f"pool {name!r}: {str(error).rstrip('.')}.", 1000)
            remedy = "Write NAME:RESOURCE=AMOUNT,..., such as gpu:CPU=8,GPU=1,min=0,max=4."
            raise InputError(Problem("--pool", cause, remedy)) from None
    return pools


pool_option = click.option(
    "--pool",
    "pool_flags",
    multiple=True,
    metavar="NAME:RESOURCE=AMOUNT,...",
    help="A pool, in place of a cluster file, such as gpu:CPU=8,GPU=1,max=4. Repeatable.",
)

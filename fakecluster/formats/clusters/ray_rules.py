"""What Ray's own commands refuse of the arguments that KubeRay gives them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from decimal import Decimal

from fakecluster.formats.clusters.cluster_file import EntryPoint
from fakecluster.formats.clusters.manifest import Manifest, Rule
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.trees import is_literal
from fakecluster.formats.values import Value, quoted
from fakecluster.spec.units import is_amount, number_or_nan
from fakecluster.spec.workload import gpus_problem

_WHOLE_PARAMETER = re.compile(r"num-[cg]pus|(object-store-|system-reserved-)?memory|(.+-)?port")
_WHOLE_OR_UNKNOWN = re.compile(r"""[\s"'+0-9_]*|.*\$.*""")  # a shell reads it first
_FIRST_WITH_EXPONENT = 10**6  # Helm holds each number as a float, which Go prints so from here on


def ray_refusals(manifest: Manifest) -> Iterator[Rule]:
    for group in manifest.groups:
        for value in group.start_params:
            if _WHOLE_PARAMETER.fullmatch(str(value.key)):
                yield from _not_whole(value, manifest)
    job = manifest.job
    if cause := gpus_problem(_amount(job["entrypointNumGpus"])):
        yield job["entrypointNumGpus"], cause, "Write a whole number."
    if _custom_resources(text := job["entrypointResources"]) is None:
        yield text, f"entrypointResources is {text.shown}", """Write JSON: '{"name": 1}'."""


def _not_whole(value: Value, manifest: Manifest) -> Iterator[Rule]:
    if type(value.data) in (int, float):
        is_rendered = manifest.is_chart and is_literal(value, manifest.owner.source)
        if is_rendered and _FIRST_WITH_EXPONENT <= value.data < 1e300:
            digits, _, exponent = f"{Decimal(str(value.data)).normalize():e}".partition("e+")
            cause = f'Helm writes this number as "{digits}e+{exponent:0>2}", which is not whole'
            yield value, cause, f'Put it in quotes: "{int(value.data)}".'
    elif not (_WHOLE_OR_UNKNOWN.fullmatch(value.raw) or find_placeholder(value.raw)):
        cause = f"`ray start` takes a whole number for {quoted(str(value.key))}"
        yield value, f"{cause}, and not {value.shown}", "Write out all its digits."


def entry_point(manifest: Manifest) -> EntryPoint | None:
    """None if the driver asks for nothing, and so runs on the head."""
    job = manifest.job
    counts = {"CPU": job["entrypointNumCpus"], "GPU": job["entrypointNumGpus"]}
    asked = {name: _amount(value) for name, value in counts.items()}
    asked |= _custom_resources(job["entrypointResources"]) or {}
    resources = {name: amount for name, amount in asked.items() if amount}
    if not resources or job["submissionMode"].raw == "InteractiveMode":
        return None
    given = (each for each in (job["entrypointResources"], *reversed(counts.values())) if each.data)
    return EntryPoint(resources, next(given).problem(""))


def _amount(value: Value) -> float:
    return number if 0 < (number := number_or_nan(value.raw)) < 2**63 else 0


def _custom_resources(text: Value) -> dict[str, float] | None:
    """None if Ray would refuse the text."""
    if not (isinstance(text.data, str) and text.data) or find_placeholder(text.raw):
        return {}
    try:
        amounts = json.loads(text.raw)
    except (ValueError, RecursionError):
        return None
    is_valid = isinstance(amounts, dict) and all(
        is_amount(x) and x < 2**63 for x in amounts.values()
    )
    return dict(amounts) if is_valid else None

"""The variables that a file gives a node: which of them reach its processes, and why not all."""

from __future__ import annotations

import re
from collections.abc import Iterable

from fakecluster.formats.clusters.environment import V2_SWITCH, Variable, Variables
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.reading import Reading
from fakecluster.formats.values import Value
from fakecluster.rayside.core import variable_readers
from fakecluster.spec import system

_LONGEST_VALUE = 2**17  # Linux starts no process with a longer one
_NAME = re.compile(r"[ -<>-~]+")
_REFERENCE = re.compile(r"\$(?:\$|\(([^()]+)\))")
_HARMLESS = re.compile(
    r"^RAY_(\w+_)?(LOGS?|LOGGING|GRAFANA|PROMETHEUS|DASHBOARD|METRICS_EXPORT|EVENTS?|EXPORT_API"
    r"|USAGE_STATS|COLOR|TLS|AUTH|PROFILING|IMPORT_WARNING|DOCKER_CPU_WARNING)(_|$)"
    r"|^PYTHON(UNBUFFERED|DONTWRITEBYTECODE)$"
)
# With these, a simulated process would look for another machine's files, network or devices.
_OF_THE_MACHINE = re.compile(
    r"PATH|HOME|USER|SHELL|PWD|TMPDIR|TE?MP|TZ|LANG|VIRTUAL_ENV|KUBECONFIG|\w+_SOCKET_IFNAME"
    r"|(LD|LC|XDG|FAKECLUSTER|PYTEST|KUBERNETES)_\w+|PYTHON\w+|(?i:(https?|all|no|grpc)_proxy)"
    r"|(?!RAY_)\w+_VISIBLE_(DEVICES|CORES|CHIPS|MODULES)|ONEAPI_DEVICE_SELECTOR"
)
_OF_REQUESTS = re.compile(r"RAY_SERVE_(LLM_|THROUGHPUT_|\w*(HA_?PROXY|DIRECT_INGRESS|GRPC))")
_OF_LIBRARIES = re.compile(r"RAY_(SERVE|DATA|TRAIN|TUNE|AIR|JOB)_")
# Ray Core reads these in a worker, and so does its stand-in.
_OBEYED_BY_CORE = re.compile(
    r"RAY_(EXPERIMENTAL_NOSET_|ACCEL_ENV_VAR_|IGNORE_UNHANDLED_ERRORS|GRACEFUL_SHUTDOWN_DRAIN_)"
)


def container_variables(reading: Reading, entries: Iterable[Value]) -> Variables:
    """A container's `env` as Kubernetes fills it in, without the values that cannot be known."""
    known: Variables = {}
    unknown: set[str] = set()

    def fill(match: re.Match[str]) -> str:
        return known[match[1]].text if match[1] in known else match[0] if match[1] else "$"

    for entry in entries:
        name, text = entry["name"].raw, entry["value"].raw
        references = _REFERENCE.findall(text)
        length = len(text) + sum(len(known[each].text) for each in references if each in known)
        is_usable = _NAME.fullmatch(name) and "\0" not in text and length < _LONGEST_VALUE
        if name in known:
            reading.excuse(known[name].place, "a later entry replaces it")
        if is_usable and entry["valueFrom"].absent and unknown.isdisjoint(references):
            known[name] = Variable(_REFERENCE.sub(fill, text), entry)
            unknown.discard(name)
        else:
            known.pop(name, None)
            unknown.add(name)
            if not _is_excused(reading, name, entry):
                reading.report(entry, "a value that is not in this file", name or "env")
    return known


def process_variables(reading: Reading, variables: Variables) -> dict[str, str]:
    """Those that each process of the node gets. The others are accounted for here."""
    passed = {}
    for name, (text, place, _) in variables.items():
        if system.in_environment({name: text}):  # `environment.py` accounts for these
            passed[name] = text
        elif _is_excused(reading, name, place):
            continue
        elif what := _why_withheld(name, text):
            reading.report(place, what, name)
        else:
            reading.use(place)
            passed[name] = text
    passed.pop(V2_SWITCH, None)  # an option may choose another autoscaler than the file does
    return passed


def _is_excused(reading: Reading, name: str, place: Value) -> bool:
    if is_harmless := bool(_HARMLESS.search(name)):
        reading.excuse(place, "it concerns logs, metrics, the dashboard or access rights", name)
    return is_harmless


def _why_withheld(name: str, text: str) -> str | None:
    if _OF_THE_MACHINE.fullmatch(name):
        return "the files, network and devices of another machine"
    if _OF_REQUESTS.match(name):
        return "another path for Serve's requests"
    if name.startswith(("AUTOSCALER_", "RAY_AUTOSCALER_")):
        return "a setting of the autoscaler, outside the autoscaler's own environment"
    if not variable_readers.may_be_rays(name) or _OBEYED_BY_CORE.match(name):
        return None
    if find_placeholder(text):
        return "a value that is not in this file"
    if not _OF_LIBRARIES.match(name) and variable_readers.is_read_by_core(name):
        return "this setting of Ray Core"
    if variable_readers.constants_from(frozenset({name})) is None:
        return "a setting that a library builds into its classes as it is imported"
    return None

"""A fault from the words of a command line, such as `stockout pool=gpu for=10m`."""

from __future__ import annotations

from collections.abc import Sequence

from fakecluster.errors import Problem
from fakecluster.formats.clusters.trees import from_plain
from fakecluster.formats.faults import read_fault
from fakecluster.formats.values import Checker, Value, quoted
from fakecluster.spec.workload import TimedFault

_SOURCE = "fakecluster inject"


def parse_fault(words: Sequence[str]) -> TimedFault:
    """The fault that a kind and its KEY=VALUE words give. A pool's key is `POOL.max_workers`."""
    check = Checker()
    settings: dict[str, object] = {"kind": words[0]}
    pools: dict[str, dict[str, str]] = {}
    for word in words[1:]:
        key, _, text = word.partition("=")
        pool, _, setting = key.rpartition(".")
        if not (key and text):
            check.add(
                Problem(_SOURCE, f"{quoted(word)} is not KEY=VALUE.", "Write it like for=5m.")
            )
        elif key in settings or setting in pools.get(pool, ()):
            check.add(Problem(_SOURCE, f"{quoted(key)} is given twice.", "Keep one."))
        elif pool:
            pools.setdefault(pool, {})[setting] = text
        else:
            settings[key] = text
    if pools:
        settings["pools"] = pools
    fault = read_fault(from_plain(settings, Value(None, "", _SOURCE)), check)
    check.finish()
    assert fault is not None
    return fault

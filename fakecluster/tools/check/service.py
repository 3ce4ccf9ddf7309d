"""Checks a RayService's deployments against its pools."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from fakecluster.formats.clusters import ClusterFile
from fakecluster.formats.values import printable, quoted
from fakecluster.tools.check.findings import FINDING, NOTE, Remark

# Ray finds these by itself, on a machine that we know nothing of.
_DETECTED = ("accelerator_type:", "HPU", "NPU", "RBLN")


def check_service(file: ClusterFile) -> Iterator[Remark]:
    if file.service.problems:
        yield from (Remark(NOTE, "", problem) for problem in file.service.problems)
        return
    pools = (file.spec.head, *(pool for pool in file.spec.pools if pool.max_workers))
    for deployment in file.service.deployments:
        for whole in deployment.needs():
            need = {name: x for name, x in whole.items() if not name.startswith(_DETECTED)}
            if not file.spec.could_hold(need, pools):
                asked = printable(", ".join(f"{name}={x:g}" for name, x in need.items()), 200)
                cause = f"a replica of {quoted(deployment.key)} needs {asked}, and no pod has that."
                remedy = "Ask for less, or add a worker group that is large enough."
                problem = dataclasses.replace(deployment.place, cause=cause, remedy=remedy)
                yield Remark(FINDING, "unfit-replica", problem)
                break

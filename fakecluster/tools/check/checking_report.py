"""What `fakecluster check` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fakecluster.errors import Problem
from fakecluster.formats.values import printable, quoted
from fakecluster.report.figures import aligned
from fakecluster.tools.check.checking import Checked
from fakecluster.tools.check.findings import FINDING, NOTE, Remark


def as_json(results: Sequence[Checked]) -> dict[str, Any]:
    files = [
        {
            "file": checked.file,
            "cluster": checked.cluster,
            "ok": not (checked.problems or checked.of_level(FINDING)),
            "autoscaler": checked.autoscaler,
            "pools": checked.verdicts,
            "findings": list(map(_remark_json, checked.of_level(FINDING))),
            "notes": list(map(_remark_json, checked.of_level(NOTE))),
            "problems": list(map(_problem_json, checked.problems)),
        }
        for checked in results
    ]
    return {"ok": all(each["ok"] for each in files), "files": files}


def as_text(checked: Checked) -> str:
    """The report on one cluster. Remarks start at the margin, where editors look for places."""
    findings = checked.of_level(FINDING)
    which = "" if checked.cluster is None else f", cluster {quoted(checked.cluster)}"
    verdict = f"{len(findings)} finding{'s' * (len(findings) > 1)}" if findings else "ok"
    lines = [f"{printable(checked.file, 1000)}{which}: {verdict}"]
    versions = sorted({version for each in checked.verdicts.values() for version in each})
    if versions:
        headings = ["Pool", *(_heading(checked, version) for version in versions)]
        rows = [
            [pool, *(verdicts.get(version, "") for version in versions)]
            for pool, verdicts in checked.verdicts.items()
        ]
        lines.append(textwrap.indent(aligned([headings, *rows]), "  "))
    for remark in findings:
        lines.append(str(replace(remark.problem, cause=f"[{remark.code}] {remark.problem.cause}")))
    lines += [f"note: {remark.problem}" for remark in checked.of_level(NOTE)]
    return "\n".join(lines)


def _heading(checked: Checked, version: str) -> str:
    if checked.autoscaler is None:
        return "No autoscaler"
    return f"{version} (in use)" if version == checked.autoscaler else version


def _remark_json(remark: Remark) -> dict[str, Any]:
    return {"code": remark.code or None, "pool": remark.pool, **_problem_json(remark.problem)}


def _problem_json(problem: Problem) -> dict[str, Any]:
    return dict(vars(problem))

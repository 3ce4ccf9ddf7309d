"""Words a broken invariant: which rule, when, and who is at fault."""

from __future__ import annotations

from fakecluster.errors import InvariantViolation
from fakecluster.spec.units import format_clock

RAY, SIMULATOR = "ray", "simulator"
_VERDICTS = {
    RAY: "Ray is at fault: its autoscaler was told the truth about the cluster.",
    SIMULATOR: "The simulator is at fault. Please report this fakecluster bug, with the seed.",
}


def violation(
    rule: str, time_s: float, found: str, at_fault: str, context: str = ""
) -> InvariantViolation:
    text = f"{rule} at {format_clock(time_s)}\n  {found}\n  {_VERDICTS[at_fault]}\n\n{context}"
    error = InvariantViolation(text.rstrip())
    error.rule, error.at_fault = rule, at_fault
    return error

"""Faults to pass to `FakeCluster.inject`."""

from fakecluster.spec.faults import (
    AutoscalerRestart,
    BootJitter,
    ConfigChange,
    Crash,
    FailedTermination,
    Fault,
    LostLaunch,
    NeverJoins,
    Preempt,
    PreemptionRate,
    Quota,
    SlowLaunch,
    SlowLink,
    SlowNode,
    StaleReports,
    Stockout,
)

__all__ = [
    "AutoscalerRestart",
    "BootJitter",
    "ConfigChange",
    "Crash",
    "FailedTermination",
    "Fault",
    "LostLaunch",
    "NeverJoins",
    "Preempt",
    "PreemptionRate",
    "Quota",
    "SlowLaunch",
    "SlowLink",
    "SlowNode",
    "StaleReports",
    "Stockout",
]

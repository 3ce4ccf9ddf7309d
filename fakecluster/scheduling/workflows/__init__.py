"""Deadline- and price-aware scheduling of workflows on VMs in several data centres."""

from fakecluster.formats.wfformat import read_wfformat
from fakecluster.scheduling.workflows.board import Decision, Placement
from fakecluster.scheduling.workflows.centres import Centre, System, Vm
from fakecluster.scheduling.workflows.defaults import default_system
from fakecluster.scheduling.workflows.heft import heft
from fakecluster.scheduling.workflows.side_by_side import compare
from fakecluster.scheduling.workflows.study import Arrival, Study
from fakecluster.spec.workload import Job, Workload

__all__ = [
    "Arrival",
    "Centre",
    "Decision",
    "Job",
    "Placement",
    "Study",
    "System",
    "Vm",
    "Workload",
    "compare",
    "default_system",
    "heft",
    "read_wfformat",
]

"""Deadline- and price-aware scheduling of workflows on VMs in several data centres.

The method follows ECMWS (Wang et al., arXiv 2504.20105) as far as public descriptions of it go. The
execution model, the task orders, the cap on the bottleneck term, counting deadlines from arrival
and the observation are ours.

Running a task (`board.py`)
    A VM runs one task at a time, in the order given, and takes work / speed for it. A task starts
    when its VM is free and each parent's data has come. A transfer takes bytes / bandwidth, and no
    time on the same VM. The cost is kW * price * seconds / 3600, summed over the hours touched.

The deadline (`arrival_plan.py`)
    A task is estimated to take w = work / mean speed, and an edge c = bytes / mean bandwidth
    between different VMs. With unlimited VMs, these give each task's estimated start and the
    workflow's span M. The deadline is D = arrival + (1 + rho) * M, so the slack is rho * M.

The order of a batch of workflows
    The lowest sum of slack, work and contention goes first. Each is taken as a share of the batch's
    largest, and weighted by one of the three alphas. For contention, sort the tasks by estimated
    start, remove the first with all that start by its estimated finish, and repeat. It is the size
    of the largest such group.

Sub-deadlines
    An exit task is in layer 1, and any other is one layer above its highest child. n(l) counts the
    tasks of layer l. An exit task has the rank R = w. Any other has
    R = w + max(c + R of a child) + min(M, beta ** (n(l) / n(l - 1))), whose last term gives more
    time to a bottleneck. The upward rank leaves that term out. With R0 as the largest rank, a
    task's sub-deadline is arrival + (D - arrival) * (R0 - R + w) / R0.

The order of tasks
    Among the tasks whose parents are placed, the first has the largest upward rank, the earliest
    estimated start or the earliest sub-deadline, as `task_order` says. Ties go by name.

The reward (`episode.py`)
    It is -cost - abs(cost) * lateness / duration, where lateness counts from the sub-deadline. It
    is 0 for a task of no duration.
"""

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

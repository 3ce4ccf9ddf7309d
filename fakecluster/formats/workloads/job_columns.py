"""Which column of a job table is which, by the headings that people give them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from fakecluster.errors import nearest
from fakecluster.formats.tables import Table, column_key
from fakecluster.formats.values import printable, quoted
from fakecluster.spec.units import number_or_nan, parse_bytes, parse_duration_s
from fakecluster.spec.workload import EARLIEST_DATE_S

# Each column's headings. Of two in one table, the earlier here is read.
_SPELLINGS = {
    "name": "name job job_name job_id id task_id run_id",
    "submit_s": "submit at submit_time submitted submitted_at submit_date submission_time arrival "
    "arrival_time arrives created created_at queued_at timestamp",
    "duration_s": "duration runtime run_duration execution_time exec_time elapsed elapsed_time "
    "walltime",
    "cpus": "cpus_per_node cores_per_node cpus cpu num_cpus num_cpu cores cpu_cores num_cores "
    "cpu_count ncpus vcpus vcpu total_cpus",
    "gpus": "gpus_per_node gpus gpu num_gpus num_gpu gpu_count ngpus total_gpus",
    "memory": "memory_per_node mem_per_node memory mem ram total_memory",
    "nodes": "nodes num_nodes nnodes node_count number_of_nodes alloc_nodes req_nodes num_hosts",
    "count": "count copies num_copies num_jobs job_count",
    "task": "task",
    "needs": "needs depends_on dependencies deps",
    "deadline_s": "deadline due",
    "start": "start start_time started started_at",
    "end": "end end_time ended ended_at finish finish_time finished finished_at",
}
_RANKED = {
    column_key(heading): (column, rank)
    for column, headings in _SPELLINGS.items()
    for rank, heading in enumerate(headings.split())
}
PLAIN_HEADINGS = (
    "name",
    "submit_s",
    "duration_s",
    *(h for x in _SPELLINGS.values() for h in x.split()),
)
MOMENTS = ("submit_s", "deadline_s", "start", "end")
_LOOKS_LIKE = {
    "submit_s": "submi|arriv",
    "duration_s": "durat|runtime|elapsed",
    "cpus": "cpu|(?<!s)core|nproc",
    "gpus": "gpu|accelerator",
    "memory": "mem(?!ber|o$)",
    "needs": "depend|prereq",
    "deadline_s": "deadline",
}
_SAYS_SOMETHING_ELSE = re.compile(
    "type|model|kind|name|spec|util|usage|percent|pct|user|by$|er$|env"
)
# As Slurm and PBS use the last two, they are the sum over a job's nodes.
_OF_ALL_NODES = re.compile("total.*|ncpus|ngpus")
_PER = re.compile(r"(?i:[\W_]per[\W_])|Per(?=[A-Z])|/")
_MULTIPLIED = (
    "worker|replica|rank|instance|inst|pod|task|trial|repeat|repetition|process|proc|machine|host"
    "|server|job|run|shard|actor|executor|container|node|member|slot|slice|trainer|learner"
)
_NUMBER_OR_RANGE = re.compile(r"\d+(?:[.,]\d+)?(?: ?[-:x].*)?")
_MULTIPLIER = re.compile(
    rf"(?:n|nb|nr|no|num|number|total|min|max|req|requested|alloc)(?:of)?(?:{_MULTIPLIED})(?:e?s)?"
    rf"|(?:{_MULTIPLIED})(?:e?s(?:requested|allocated|used)?|(?:e?s)?(?:count|cnt))|n|cnt|count"
    "|(?:worker|replica|instance|inst|pod|node|task)s?num"
    "|copies|worldsize|gangsize|clustersize|array|arraysize|parallelism|completions|quantity|qty"
    "|multiplicity|multiplier|repeat|times"
)
_UNIT = re.compile(r"(.+?)[\W_]+(?:in[\W_]+)?([a-zA-Z]+)\W*|(.+[a-z])([A-Z][a-zA-Z]*)")
_NEEDED = "The table needs the columns name, duration_s. It may have submit_s, cpus, gpus, memory."


@dataclass(frozen=True)
class Column:
    heading: str
    unit: str = ""  # of its bare numbers
    bare_below: float = math.inf  # a larger number is a date, whose size tells its unit

    @property
    def names_its_unit(self) -> bool:
        return column_key(self.heading) not in _RANKED

    @property
    def is_of_all_nodes(self) -> bool:
        return bool(_OF_ALL_NODES.fullmatch(column_key(self.heading)))

    def with_unit(self, text: str) -> str:
        return text + self.unit if 0 <= number_or_nan(text) < self.bare_below else text


def meaning_of(heading: str) -> tuple[str, int, str] | None:
    """Reads a heading like `Runtime (min)`: its column, how usual that spelling is, its unit."""
    if len(heading) > 100:
        return None
    if (key := column_key(heading)) in _RANKED:
        return *_RANKED[key], ""
    parts = _UNIT.fullmatch(heading)
    name, unit = (parts[1] or parts[3], parts[2] or parts[4]) if parts else (key[:-1], key[-1:])
    if column_key(name) not in _RANKED:
        return None
    column, rank = _RANKED[column_key(name)]
    if column == "memory" and unit.lower() == "bytes":
        return column, rank, ""
    parse = parse_bytes if column == "memory" else parse_duration_s
    if column in ("memory", "duration_s", *MOMENTS) and (size := _size_of(unit, parse)):
        return column, rank, "" if size == 1 else unit
    return None


def _size_of(unit: str, parse: Callable[[str], float]) -> float:
    try:
        return parse(f"1{unit}")
    except ValueError:
        return 0


def find_columns(table: Table) -> tuple[dict[str, Column], list[str]]:
    """The columns by our names, and notes on the other headings. Raises if one is missing."""
    known = sorted((meaning, h) for h in table.headings if (meaning := meaning_of(h)))
    columns: dict[str, Column] = {}
    for (column, _, unit), heading in known:
        columns.setdefault(
            column,
            Column(heading, unit, EARLIEST_DATE_S * 1000 if column in MOMENTS else math.inf),
        )
    notes = []
    if "duration_s" in columns or "start" not in columns:
        columns.pop("end", None)
    if "start" in columns and "submit_s" not in columns:
        columns["submit_s"] = columns["start"]
        notes.append(f"Jobs arrive at {quoted(columns['start'].heading)}: no column says when.")
    if "end" not in columns:
        columns.pop("start", None)
    used = {column.heading for column in columns.values()}
    unused = [heading for heading in table.headings if heading and heading not in used]
    is_timed = "duration_s" in columns or "end" in columns
    for heading in unused:
        if _multiplies(table, heading, columns):
            cause = f"the column {quoted(heading)} looks as if it multiplies a job."
            remedy = (
                "Name it count for copies that run apart, or nodes for the nodes that one job "
                "holds at once, or else remove it."
            )
            table.complain_of_heading(heading, cause, remedy)
        elif (
            (like := _looks_like(heading))
            and like not in columns
            and (like != "duration_s" or not is_timed)
        ):
            cause = f"the column {quoted(heading)} looks like {like}, but is not known."
            remedy = f"Name it {like} to have it read, or else remove it. {_NEEDED}"
            table.complain_of_heading(heading, cause, remedy)
    table.require(
        columns.get("name", Column("name")).heading,
        (columns.get("duration_s") or columns.get("end") or Column("duration_s")).heading,
    )
    if unused:
        notes.append(
            f"Columns that are ignored: {printable(', '.join(map(quoted, unused)), 2000)}."
        )
    return columns, notes


def _multiplies(table: Table, heading: str, columns: dict[str, Column]) -> bool:
    """Whether a column that is not read says that some row is more than one job on one node."""
    meaning = meaning_of(heading)
    read = meaning and columns.get(meaning[0])
    if read and "pernode" in column_key(read.heading) and "nodes" not in columns:
        # This one is the whole job's, so the two imply a number of nodes.
        return any(table.text(r, heading) != table.text(r, read.heading) for r in table.rows())
    if not _MULTIPLIER.fullmatch(column_key(heading[:100])):
        return False
    ours = columns["nodes"].heading if "nodes" in columns else ""
    cells = ((table.text(row, heading), table.text(row, ours)) for row in table.rows())
    return any(
        _NUMBER_OR_RANGE.fullmatch(text) and text != nodes and number_or_nan(text) != 1
        for text, nodes in cells
    )


def _looks_like(heading: str) -> str | None:
    key = column_key(_PER.split(heading[:100])[0])  # gpus_per_worker is about GPUs
    if _SAYS_SOMETHING_ELSE.search(key) or _MULTIPLIER.fullmatch(key) or key == "node":
        return None
    like = next((name for name, part in _LOOKS_LIKE.items() if re.search(part, key)), None)
    guess = nearest(key, _LOOKS_LIKE)
    is_misspelt = guess and len(set(key) ^ set(column_key(guess))) <= 1
    return like or (guess if is_misspelt else None)

"""`ray status`, of any release, from text as people paste it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence

from fakecluster.errors import InputError, Problem
from fakecluster.formats.source import Source, read_source
from fakecluster.formats.values import quoted
from fakecluster.record.pasted import FailedLaunch, PastedNode, PastedStatus, PastedUsage
from fakecluster.record.snapshot import Ask
from fakecluster.spec.pools import GROUP_RESOURCE, MAX_NODES
from fakecluster.spec.units import parse_bytes

MAX_BYTES = 16 * 2**20
MAX_DEMANDS = 10_000
_MAX_LINE_LENGTH = 20_000
_MAX_PREFIX_LENGTH = 300

_SECTIONS = {
    "Healthy": "active",
    "Active": "active",
    "Idle": "idle",
    "Pending": "pending",
    "Recent failures": "failures",
    "Total Usage": "usage",
    "Usage": "usage",
    "From request_resources": "requests",
    "Total Constraints": "requests",
    "Constraints": "requests",
    "Pending Demands": "demands",
    "Total Demands": "demands",
    "Demands": "demands",
    "Activity": "activity",
    "Is Idle": "activity",
}
_HEADING = re.compile(rf"(?<![\w])({'|'.join(_SECTIONS)}):$")
_TITLE = re.compile(r"(?:Autoscaler|Cluster) status:? +[\d-]+ (\d\d:\d\d:\d\d)")
_FURNITURE = re.compile(
    r"[-=`\s]*|Node status|Resources|\((?:no .*|none)\)|.* time: [\d.]+s|Id: .*"
)
_NUMBER = r"-?\d{1,20}(?:\.\d{1,30})?(?:e[+-]?\d{1,2})?"
_AMOUNT = rf"{_NUMBER}(?: ?(?:[KMGTP]iB|B)\b)?"
_COUNT = r"\d{1,9}"
_BUNDLE = r"\{[^{}]*\}"
_NODES = re.compile(rf"({_COUNT}) (\S.*?)(?: \(\d+ active.*\))?")
_LAUNCHING = re.compile(rf"(.+), ({_COUNT}) launching")
_BOOTING = re.compile(r"[^,]*: ([^,]+),.*")
_FAILED_LAUNCH = re.compile(r"(.+?): (.+?) \(latest_attempt: (\d\d:\d\d:\d\d)\)(?: - ?(.*))?")
_LOST_NODE = re.compile(r"\S+: \S+(?: \((?:ip|instance_id): .*\))?")
_USAGE = re.compile(
    rf"({_AMOUNT})/({_AMOUNT}) (\S+)(?: \(({_AMOUNT}) used of ({_AMOUNT}) reserved in .*\))?"
)
_NODE = re.compile(r"Node: (\S*)(?: ?\((.+)\))?")
_IDLE_FOR = re.compile(rf"Idle: ({_NUMBER}) ms")
_TASKS = re.compile(
    rf"({_BUNDLE}): ({_COUNT})\+? pending tasks(?:/actors)?(?: \(({_COUNT})\+ using placement)?"
)
_GROUP_END = re.compile(rf"\(([A-Z_]+)\): ({_COUNT})\+? pending placement groups")
_GROUP_BUNDLES = re.compile(rf"({_BUNDLE}) \* ({_COUNT})")
_REQUESTED = re.compile(rf"({_BUNDLE}): ({_COUNT})\+? from request_resources")
_RESOURCE = re.compile(rf"""\s*['"]?(.+?)['"]?: *({_NUMBER})\s*""")
_FAILURE = "The autoscaler failed with the following error"
# What chat tools and mail programs make of quotes and spaces.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\xa0\t", "''\"\"  ", "\u200b")

_Line = tuple[int, str]


def read_pasted_status(path: str | os.PathLike[str]) -> PastedStatus:
    return parse_pasted_status(read_source(path, MAX_BYTES, from_terminal=True))


def parse_pasted_status(source: Source) -> PastedStatus:
    """The status in a paste. Of several, as in the autoscaler's log, the last whole one."""
    blocks = _blocks(source)
    whole = [b for b in blocks if any(text.endswith("Demands:") for _, text in b)]
    for block in reversed(whole or blocks):
        status = _PasteReader(source.name).read(block)
        if status.alive or status.usage.total or _demand_count(status) or status.error:
            if (count := len(whole)) > 1:
                which = f"the last, from line {block[0][0]:,}"
                status.notes.append(f"The paste has {count:,} statuses; this is about {which}.")
            return status
    remedy = "Paste what `ray status -v` prints, from its line of ======== on."
    raise InputError(Problem(source.name, "there is no status in this text.", remedy))


def _blocks(source: Source) -> list[list[_Line]]:
    blocks: list[list[_Line]] = [[]]
    has_begun = False
    for number, line in enumerate(source.text.translate(_PLAIN).split("\n"), start=1):
        for part in line.split("\\n"):  # a log in JSON keeps a message on one line
            text = part.rstrip(" |\r")[:_MAX_LINE_LENGTH]  # a log viewer copies table rows
            if _TITLE.search(text) or (text.endswith("Node status") and has_begun):
                blocks.append([])
                has_begun = False
            has_begun = has_begun or text.endswith("Node status")
            blocks[-1].append((number, text))
    return blocks


def _prefix(lines: Sequence[_Line]) -> re.Pattern[str]:
    """A pattern for what a log or a quotation puts before each line, found from the headings."""
    found = (_HEADING.search(text[:_MAX_PREFIX_LENGTH]) for _, text in lines)
    shapes = Counter(
        re.sub(r"\d+", "0", " ".join(each.string[: each.start()].split())) for each in found if each
    )
    shape = max(shapes, key=lambda each: (shapes[each], -len(each)), default="")
    words = (re.escape(word).replace("0", r"\d+") for word in shape.split())
    return re.compile(r"\s*" + r"\s+".join(words))


class _PasteReader:
    def __init__(self, name: str) -> None:
        self._name = name
        self._status = PastedStatus()
        self._section = ""
        self._clock = ""  # of the status itself

    def read(self, lines: Sequence[_Line]) -> PastedStatus:
        prefix, status = _prefix(lines), self._status
        unread: list[_Line] = []
        last_read = 0
        for number, whole in lines:
            before = prefix.match(whole)
            text = whole[before.end() if before else 0 :].strip()
            if _FURNITURE.fullmatch(text):
                continue
            try:
                is_read = self._take(text)
            except ValueError as error:
                remedy = "Paste the status as Ray printed it."
                raise InputError(Problem(self._name, f"{error}.", remedy, number, 1)) from None
            if is_read:
                last_read = number
            elif before and self._section not in ("", "activity"):
                unread.append((number, text))
        # What follows the status is talk, unless it looks like a demand that was cut off.
        if lost := [(n, text) for n, text in unread if n < last_read or text.startswith("{")]:
            number, text = lost[0]
            others = f", nor {len(lost) - 1:,} more" if len(lost) > 1 else ""
            status.notes.append(f"Line {number:,} was not understood{others}: {quoted(text)}")
        return status

    def _take(self, text: str) -> bool:
        status = self._status
        if title := _TITLE.search(text):
            self._clock = title[1]
        elif _FAILURE in text:
            status.error, self._section = "an error that the paste does not show", "error"
        elif self._section == "error":
            if re.match(r"[\w.]+(Error|Exception)\b|Terminated with", text):
                status.error = text
        elif heading := _HEADING.search(text):
            self._section = _SECTIONS[heading[1]]
            status.sections.add(self._section)
        elif node := _NODE.fullmatch(text):
            status.nodes.append(PastedNode(node[1], node[2] or ""))
            self._section = "node"
        elif not (self._take_demand(text) or self._take_entry(text)):
            return False
        counts = (status.active, status.idle, status.booting, status.launching)
        if self._section in ("active", "idle", "pending", "node") and (
            max(len(status.nodes), sum(each.total() for each in counts)) > MAX_NODES
        ):
            raise ValueError(f"the status has more nodes than the limit of {MAX_NODES:,}")
        if _demand_count(status) > MAX_DEMANDS:
            raise ValueError(f"the status has more demands than the limit of {MAX_DEMANDS:,}")
        return True

    def _take_demand(self, text: str) -> bool:
        """Add the demand on this line, and say if it had one. Such lines need no heading."""
        status = self._status
        if tasks := _TASKS.search(text):
            in_groups = int(tasks[3] or 0)
            status.tasks += _asks(tasks[1], int(tasks[2]) - in_groups)
            status.tasks_in_groups += _asks(tasks[1], in_groups)
        elif group := _GROUP_END.search(text):
            asks = [a for b, count in _GROUP_BUNDLES.findall(text) for a in _asks(b, int(count))]
            status.groups += [(group[1], tuple(asks), int(group[2]))] if asks else []
        elif requested := _REQUESTED.search(text):
            status.requested += _asks(requested[1], int(requested[2]))
        else:
            return False
        status.sections.add("demands")
        return True

    def _take_entry(self, text: str) -> bool:
        status, section = self._status, self._section
        node = status.nodes[-1] if status.nodes else None
        if section in ("active", "idle") and (nodes := _NODES.fullmatch(text)):
            (status.active if section == "active" else status.idle)[nodes[2]] += int(nodes[1])
        elif section == "pending" and (launching := _LAUNCHING.fullmatch(text)):
            status.launching[launching[1]] += int(launching[2])
        elif section == "pending" and (booting := _BOOTING.fullmatch(text)):
            status.booting[booting[1]] += 1
        elif section == "failures" and (failed := _FAILED_LAUNCH.fullmatch(text)):
            self._add_failure(failed[1], failed[4] or failed[2], failed[3])
        elif section == "usage" and (usage := _USAGE.fullmatch(text)):
            if not GROUP_RESOURCE.fullmatch(usage[3]):  # old releases list these twice
                _add_usage(node.usage if node else status.usage, usage)
        elif node and (idle := _IDLE_FOR.fullmatch(text)):
            node.idle_s = float(idle[1]) / 1000
        elif node and text.startswith("Busy workers"):
            node.has_busy_workers = True
        else:
            return section == "failures" and bool(_LOST_NODE.fullmatch(text))
        return True

    def _add_failure(self, pool: str, reason: str, clock: str) -> None:
        ago_s = (_seconds(self._clock) - _seconds(clock)) % 86400 if self._clock else None
        known = self._status.failed_launches.get(pool)
        if known is None or (ago_s or 0) < (known.ago_s or 0):
            self._status.failed_launches[pool] = FailedLaunch(reason, ago_s)


def _demand_count(status: PastedStatus) -> int:
    asks = len(status.tasks) + len(status.tasks_in_groups) + len(status.requested)
    return asks + len(status.groups)


def _seconds(clock: str) -> int:
    hours, minutes, seconds = map(int, clock.split(":"))
    return 3600 * hours + 60 * minutes + seconds


def _asks(bundle: str, count: int) -> list[Ask]:
    resources = {}
    for pair in filter(str.strip, bundle[1:-1].split(",")):
        if not (resource := _RESOURCE.fullmatch(pair)):
            raise ValueError(f"{quoted(pair.strip())} is not a resource and its amount")
        if float(resource[2]) > 0:
            resources[resource[1]] = float(resource[2])
    return [Ask(resources, count=count)] if count > 0 else []


def _add_usage(usage: PastedUsage, line: re.Match[str]) -> None:
    # Old releases give the unit once, as in 1.00/8.000 GiB.
    unit = "".join(re.findall(r"\w?i?B$", line[2].lstrip("-0123456789.")))

    def amount(text: str | None) -> float:
        if not text or text.startswith("-"):  # Ray's rounding can leave -0.0
            return 0
        return parse_bytes(text if text.endswith("B") else text + unit) if unit else float(text)

    name, reserved = line[3], amount(line[5])
    usage.total[name] = amount(line[2])
    usage.taken[name] = max(0, amount(line[1]) - amount(line[4])) + reserved
    if reserved:
        usage.reserved[name] = reserved

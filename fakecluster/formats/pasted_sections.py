"""The sections of one `ray status`, wherever its lines begin and end.

The text is cut at its headings, and each section is searched for its own entries. What is left
over is either people's talk, or a piece of an entry, for which the status is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from fakecluster.formats.pasted_text import on_one_line, squeezed, wrappable
from fakecluster.formats.values import quoted
from fakecluster.record.pasted import FailedLaunch, PastedNode, PastedStatus, PastedUsage
from fakecluster.record.snapshot import Ask
from fakecluster.spec.pools import GROUP_RESOURCE, MAX_NODES
from fakecluster.spec.units import parse_bytes

MAX_DEMANDS = 10_000

_GAP = r"\s{0,200}"
_SPACE = r"\s{1,200}"
_NUMBER = r"-?\d{1,20}(?:\.\d{1,30})?(?:e[+-]?\d{1,2})?"
_AMOUNT = rf"{_NUMBER}(?:{_GAP}(?:[KMGTP]iB|B)\b)?"
_COUNT = r"\d{1,9}"
_WORD = r"[^\s`*(),{}\"]{1,200}"
_WORDS = rf"{_WORD}(?: [A-Za-z]{_WORD}){{1,5}}"  # a name with spaces; only on a line of its own
_NONE = wrappable(
    *(f"(no {what})" for what in ("active nodes", "idle nodes", "pending nodes", "failures")),
    "(none)",
    "(no request_resources() constraints)",
)
_NO_DEMANDS = re.compile(wrappable("(no resource demands)"))

# In Ray's order: each section's headings over the releases, and how its first entry begins.
_LISTED = rf"\(|{_COUNT}{_SPACE}[^\s]"
_SECTIONS = {
    "active": (("Healthy:", "Active:"), _LISTED),
    "idle": (("Idle:",), _LISTED),
    "pending": (("Pending:",), r"\(|[^,]{1,200},"),
    "failures": (("Recent failures:",), r"\(|\S{1,200}:"),
    "usage": (("Total Usage:", "Usage:"), rf"{_AMOUNT}{_GAP}/"),
    "requests": (("From request_resources:", "Total Constraints:", "Constraints:"), r"[({]"),
    "demands": (("Pending Demands:", "Total Demands:", "Demands:"), r"[({]"),
    "activity": (("Activity:", "Is Idle:"), r"\S"),
}
_ORDER = ["", *_SECTIONS]
_FIRST_ENTRY = {name: re.compile(rf"[\s*`]*(?:{each[1]})") for name, each in _SECTIONS.items()}
HEADING = re.compile(wrappable(*(text for texts, _ in _SECTIONS.values() for text in texts)))
RESOURCES_HEADING = rf"{wrappable('Resources')}{_GAP}(?:-\n?-\n?-|(?=(?:Total\s)?Usage:))"
_BOUNDARY = re.compile(
    # A pod's description has a "Node:" too, so a node's own lines must follow.
    rf"(?P<node>{wrappable('Node:')}{_GAP}(?P<name>[^\s(]{{0,200}}){_GAP}"
    rf"(?:\((?P<pool>[^()\n]{{1,200}})\){_GAP})?(?:{wrappable('Id:')}[\s\w]{{0,300}}?)?"
    rf"(?:#.{{0,200}}\n{_GAP})?(?:{wrappable('Idle:')}{_GAP}(?P<idle_ms>{_NUMBER}){_GAP}m\n?s{_GAP})?"
    rf"{wrappable('Usage:')})|(?P<resources>{RESOURCES_HEADING})|"
    + "|".join(f"(?P<{name}>{wrappable(*texts)})" for name, (texts, _) in _SECTIONS.items())
)
_LINE_END = re.compile(r"[ *]*$", re.MULTILINE)
_CLOCK = re.compile(r"status:?\d{4}-\d\d-\d\d(\d\d:\d\d:\d\d)")

_NODES = re.compile(
    rf"(?<![^\s*`])({_COUNT}){_SPACE}((?=[^\s]{{0,200}}[A-Za-z]){_WORD})(?: \(\d+ active[^)]*\))?"
)
_NODES_ON_A_LINE = re.compile(rf"^ {{0,40}}({_COUNT}) ({_WORDS}|\d{{1,9}}) *$", re.MULTILINE)
_POOL = r"[^\s,:]{1,200}"
_COMING = re.compile(
    rf"(?:^ (?P<spaced>{_WORDS})|(?<!\S)(?P<asked>{_POOL})),"
    rf"{_GAP}(?P<count>{_COUNT}){_GAP}{wrappable('launching')}"
    rf"|:{_GAP}(?P<booting>{_POOL}(?: {_POOL}){{0,5}}),"
    rf"(?:(?!.{{0,300}}launching)[^:\n]{{0,300}}$)?",
    re.MULTILINE,
)
_FAILURE = re.compile(
    rf"(?:^ (?P<spaced>{_WORDS})|(?<!\S)(?P<pool>{_POOL})):{_SPACE}(?P<kind>[^:()]{{1,200}})"
    rf"\((?:{wrappable('latest_attempt:')}{_GAP}(?P<clock>\d\d:\d\d:\d\d)"
    rf"|{wrappable('ip:', 'instance_id:')}[^()]{{0,200}})\)",
    re.MULTILINE,
)
_USED = rf"(?<![^\s*`])({_AMOUNT})\n?/\n?({_AMOUNT}){_SPACE}"
_RESERVED = (
    rf"(?:{_GAP}\(({_AMOUNT}){_GAP}{wrappable('used of')}{_GAP}({_AMOUNT}){_GAP}"
    rf"{wrappable('reserved in')}[\sa-z]{{0,60}}\))?"
)
_USAGE = re.compile(rf"{_USED}(?![KMGTP]?i?B\b)({_WORD}){_RESERVED}")
_USAGE_ON_A_LINE = re.compile(
    rf"^ {{1,40}}{_USED}(?!(?:[KMGTP]?i?B|[CG]PU|\w*memory)\b)({_WORDS}){_RESERVED} *$",
    re.MULTILINE,
)
_HOW_MANY = rf"{_GAP}:{_GAP}({_COUNT})\n?\+?{_GAP}"
_BUNDLE = re.compile(r"\{([^{}]{0,20000})\}")
_TASKS = re.compile(
    rf"{_HOW_MANY}{wrappable('pending tasks')}(?:\n?{wrappable('/actors')})?"
    rf"(?:{_GAP}\(\n?({_COUNT})\n?\+{_GAP}{wrappable('using placement groups)')})?"
)
_REQUESTED = re.compile(rf"{_HOW_MANY}{wrappable('from request_resources')}")
_IN_A_GROUP = re.compile(
    rf"{_GAP}\*{_GAP}({_COUNT}){_GAP}(?:,{_GAP}(?=\{{)|"
    rf"\(([A-Z_\n]{{4,30}})\){_HOW_MANY}{wrappable('pending placement groups')})"
)
_RESOURCE = re.compile(rf"""\\?['"]?([^'"\n\\]{{1,500}}?)\\?['"]?\n?:\s*({_NUMBER})""")

# What gives away a piece of a demand, in text that was not read as one.
_PIECE_OF_A_DEMAND = re.compile(
    rf"[}})]{_GAP}:{_GAP}\d[\d\n]{{0,9}}(?:\+|{_GAP}(?:from|pend))|\}}\s\*\s\d"
    rf"|\({_GAP}\d[\d\s]{{0,9}}\+{_GAP}u|{wrappable('+ using placement')}"
)
_START_OF_A_DEMAND = re.compile(r"""\s*(?:\{\s*(?:\\?['"][^'"]*(?:\Z|['"]\s*:?\s*(?:\d|\Z))|\Z))""")
_DECORATION = re.compile(rf"{_NONE}|(?<!\S)(?:#|<-|//).*|[-=`*|]", re.MULTILINE)
_PROSE = re.compile(r"[^\W\d_]+(?:[ ,']+[^\W\d_]+){2,}[.:?!]*")


class Unreadable(Exception):
    """The status cannot be read at this offset of its text."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(cause)
        self.offset, self.cause = offset, cause


class PastLimit(Unreadable):
    """The status is larger than is allowed, so no other way to read it is tried."""


class SectionReader:
    """Reads the text of one status. `spans` are the offsets of each heading and entry read."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._status = PastedStatus()
        self._clock = _CLOCK.search(squeezed(text[:200]))
        self._listed_nodes = 0
        self._demands = 0
        self._tasks_read: set[str] = set()
        self.spans: list[tuple[int, int]] = []

    def read(self) -> PastedStatus:
        section, start = "", 0
        for following, heading in self._headings():
            self._read_section(section, start, heading.start(), is_last=False)
            self.spans.append(heading.span())
            section, start = following, heading.end()
            if section == "node":
                self._add_node(heading)
            elif section not in ("demands", "resources"):  # demands count only if some are listed
                self._status.sections.add(section)
        self._read_section(section, start, len(self._text), is_last=True)
        return self._status

    def _headings(self) -> Iterator[tuple[str, re.Match[str]]]:
        """The headings of sections, without the same words in talk or in a cloud's message."""
        reached, has_nodes = 0, False
        passed_over: dict[str, int] = {}  # the offsets of those that no entry of theirs follows
        for found in _BOUNDARY.finditer(self._text):
            section = str(found.lastgroup)
            if section in ("node", "resources", "activity"):
                has_nodes |= section == "node"
                if has_nodes or section == "resources":
                    yield section, found
                continue
            has_entry = _FIRST_ENTRY[section].match(self._text, found.end())
            if _ORDER.index(section) > reached and not has_nodes:
                if has_entry or _LINE_END.match(self._text, found.end()):
                    reached = _ORDER.index(section)
                    passed_over.pop(section, None)
                    if missed := [at for s, at in passed_over.items() if _ORDER.index(s) < reached]:
                        raise self._not_understood(missed[0])
                    yield section, found
                elif reached or self._clock:
                    passed_over.setdefault(section, found.start())
            elif has_entry and section in ("active", "usage", "demands"):
                cause = f"{quoted(on_one_line(found[0]))} is out of place, as in a second status"
                raise Unreadable(found.start(), cause)

    def _read_section(self, section: str, start: int, end: int, is_last: bool) -> None:
        first_demand = self._read_demands(start, end, section in ("requests", "demands"))
        if first_demand < end:
            end, is_last = first_demand, True
        if section in ("active", "idle"):
            counts = self._status.active if section == "active" else self._status.idle
            for found in self._entries(_NODES_ON_A_LINE, _NODES, start, end, is_last):
                counts[found[2]] += self._counted(found, found[1])
        elif section in ("usage", "node"):
            usage = self._status.nodes[-1].usage if section == "node" else self._status.usage
            for found in self._entries(_USAGE_ON_A_LINE, _USAGE, start, end, is_last):
                if not GROUP_RESOURCE.fullmatch(found[3]):  # old releases list these twice
                    _add_usage(usage, found)
        elif section == "pending":
            self._read_coming_nodes(start, end, is_last)
        elif section == "failures":
            self._read_failures(start, end)
        elif section == "activity":
            is_busy = "Busyworkersonnode" in squeezed(self._text[start:end])
            self._status.nodes[-1].has_busy_workers |= is_busy
        elif section == "demands" and _NO_DEMANDS.search(self._text, start, end):
            self._status.sections.add(section)

    def _entries(
        self, on_a_line: re.Pattern[str], entry: re.Pattern[str], at: int, end: int, is_last: bool
    ) -> Iterator[re.Match[str]]:
        """The entries of a list that has nothing else, unless talk follows the last section."""
        text = self._text
        while True:
            line_start = at if text[at - 1] == "\n" else text.find("\n", at, at + 80) + 1
            whole = on_a_line.match(text, line_start, end) if line_start else None
            is_next = whole and not text[at:line_start].strip()
            found = whole if is_next else entry.search(text, at, end)
            if stray := self._stray(at, found.start() if found else end, is_last):
                if is_last:
                    return
                raise stray
            if not found:
                return
            self.spans.append(found.span())
            yield found
            at = found.end()

    def _stray(self, start: int, end: int, is_last: bool = False) -> Unreadable | None:
        """The first text between two entries that might be a piece of one."""
        for line in re.finditer(r"\S.*", self._text[start:end]):
            left = _DECORATION.sub("", line[0]).strip()
            if left and (is_last or not _PROSE.fullmatch(left)):
                if re.fullmatch(rf"[\s`*]*{_NONE}[\s`*]*", self._text[start:end]):
                    return None
                return self._not_understood(start + line.start())
        return None

    def _not_understood(self, at: int) -> Unreadable:
        piece = self._text[at : at + 300]
        text = piece.strip().partition("\n")[0]
        return Unreadable(at + piece.find(text), f"{quoted(text)} is not a whole entry of a status")

    def _counted(self, entry: re.Match[str], count: str) -> int:
        self._listed_nodes += int(count)
        self._check_nodes(entry, self._listed_nodes)
        return int(count)

    def _check_nodes(self, entry: re.Match[str], count: int) -> None:
        if count > MAX_NODES:
            cause = f"the status has more nodes than the limit of {MAX_NODES:,}"
            raise PastLimit(entry.end() - 1, cause)

    def _add_node(self, heading: re.Match[str]) -> None:
        idle_s = float(heading["idle_ms"]) / 1000 if heading["idle_ms"] else None
        pool = heading["pool"] or ""
        lists = (self._status.active, self._status.idle, self._status.booting)
        if any(squeezed(pool) in each for each in lists):
            pool = squeezed(pool)  # a wrap and then a join have left a space in it
        self._status.nodes.append(PastedNode(heading["name"], pool, idle_s=idle_s))
        self._check_nodes(heading, len(self._status.nodes))

    def _read_coming_nodes(self, at: int, end: int, is_last: bool) -> None:
        """A booting node has free text on both sides of its pool, but no comma in it."""
        status = self._status
        for found in [*_COMING.finditer(self._text, at, end), None]:
            stop = found.start() if found else end
            if found["booting"] if found else status.booting:
                if piece := re.search(",|launching", self._text[at:stop]):
                    if is_last:
                        return
                    raise self._not_understood(self._text.rfind("\n", 0, at + piece.start()) + 1)
            elif stray := self._stray(at, stop):
                if is_last:
                    return
                raise stray
            if found is None:
                return
            if found["booting"]:
                status.booting[found["booting"]] += self._counted(found, "1")
            else:
                pool = found["spaced"] or found["asked"]
                status.launching[pool] += self._counted(found, found["count"])
            self.spans.append(found.span())
            at = found.end()

    def _read_failures(self, start: int, end: int) -> None:
        """With -v, the cloud's own words follow a failed launch, up to the next entry."""
        entries = list(_FAILURE.finditer(self._text, start, end))
        stops = [*(entry.start() for entry in entries), end]
        for at, stop in zip([start, *(entry.end() for entry in entries)], stops, strict=True):
            if "latest_attempt" in squeezed(self._text[at:stop]):
                raise self._not_understood(at)
        for entry, stop in zip(entries, stops[1:], strict=True):
            if entry["clock"]:
                said = re.match(
                    r"\s*-\s+(.+(?:\n.*\S.*)*)", self._text[entry.end() : stop][:20_000]
                )
                words = said[1].rstrip() if said else ""
                self.spans.append((entry.start(), entry.end() + (said.start(1) if said else 0)))
                self.spans.append((self.spans[-1][1], self.spans[-1][1] + len(words)))
                self._add_failure(entry, on_one_line(words or entry["kind"]))

    def _add_failure(self, entry: re.Match[str], reason: str) -> None:
        pool, now = entry["spaced"] or entry["pool"], self._clock
        ago_s = (_seconds(now[1]) - _seconds(entry["clock"])) % 86400 if now else None
        known = self._status.failed_launches.get(pool)
        if known is None or (ago_s or 0) < (known.ago_s or 0):
            self._status.failed_launches[pool] = FailedLaunch(reason, ago_s)

    def _read_demands(self, start: int, end: int, is_their_section: bool) -> int:
        """Reads the demands, which need no heading. Returns where the first begins, or `end`."""
        text, at, first = self._text, start, end
        bundles: list[tuple[re.Match[str], int]] = []  # of a group whose end is yet to come
        for bundle in _BUNDLE.finditer(text, start, end):
            tails = (
                each.match(text, bundle.end(), end) for each in (_TASKS, _REQUESTED, _IN_A_GROUP)
            )
            if (tail := next(filter(None, tails), None)) is None:
                bundles = []
                continue
            if tail.re is _IN_A_GROUP:
                bundles.append((bundle, int(tail[1])))
                if not tail[2]:
                    continue
            begins = bundles[0][0].start() if tail.re is _IN_A_GROUP else bundle.start()
            self._check_no_demand(at, begins, is_their_section or at > start)
            self._add_demand(bundle, tail, bundles)
            self.spans.append((begins, tail.end()))
            at, first, bundles = tail.end(), min(first, begins), []
        self._check_no_demand(at, end, is_their_section or at > start)
        return first

    def _check_no_demand(self, start: int, end: int, is_one_due: bool) -> None:
        if is_one_due and _START_OF_A_DEMAND.match(self._text, start, end):
            raise self._not_understood(self._text.index("{", start))
        if piece := _PIECE_OF_A_DEMAND.search(self._text, start, end):
            raise self._not_understood(max(start, self._text.rfind("\n", 0, piece.start()) + 1))

    def _add_demand(
        self, bundle: re.Match[str], tail: re.Match[str], group: list[tuple[re.Match[str], int]]
    ) -> None:
        status = self._status
        if tail.re is _REQUESTED:
            status.requested += self._asks(bundle, int(tail[1]))
        elif tail.re is _IN_A_GROUP:
            asks = tuple(ask for each, count in group for ask in self._asks(each, count))
            status.groups += [(squeezed(tail[2]), asks, int(tail[3]))] if asks else []
        elif (entry := squeezed(bundle[0] + tail[0])) not in self._tasks_read:
            self._tasks_read.add(entry)  # Ray lists a shape once, so a repeat is a quotation
            in_groups = int(tail[2] or 0)
            status.tasks += self._asks(bundle, int(tail[1]) - in_groups)
            status.tasks_in_groups += self._asks(bundle, in_groups)
        if tail.re is not _REQUESTED or "requests" not in status.sections:
            status.sections.add("demands")
        self._demands += 1
        if self._demands > MAX_DEMANDS:
            cause = f"the status has more demands than the limit of {MAX_DEMANDS:,}"
            raise PastLimit(bundle.start(), cause)

    def _asks(self, bundle: re.Match[str], count: int) -> list[Ask]:
        resources = {}
        for pair in filter(None, map(str.strip, bundle[1].split(","))):
            resource = _RESOURCE.fullmatch(pair)
            if not resource or self._is_split(resource[1]):
                cause = f"{quoted(pair)} is not a resource and its amount"
                raise Unreadable(bundle.start(), cause)
            if float(resource[2]) > 0:
                resources[resource[1]] = float(resource[2])
        return [Ask(resources, count=count)] if count > 0 else []

    def _is_split(self, resource: str) -> bool:
        """Whether this is a known name with a space in it, left by a wrap and then a join."""
        whole = squeezed(resource)
        is_known = whole in ("CPU", "GPU", "memory") or whole in self._status.usage.total
        return is_known and whole != resource


def _seconds(clock: str) -> int:
    hours, minutes, seconds = map(int, clock.split(":"))
    return 3600 * hours + 60 * minutes + seconds


def _add_usage(usage: PastedUsage, entry: re.Match[str]) -> None:
    # Old releases give the unit once, as in 1.00/8.000 GiB.
    unit = "".join(re.findall(r"[KMGTP]?i?B$", entry[2]))

    def amount(text: str | None) -> float:
        if not text or text.startswith("-"):  # Ray's rounding can leave -0.0
            return 0
        return parse_bytes(text if text.endswith("B") else text + unit) if unit else float(text)

    try:
        name, reserved = entry[3], amount(entry[5])
        usage.total[name] = amount(entry[2])
        usage.taken[name] = max(0, amount(entry[1]) - amount(entry[4])) + reserved
    except ValueError:
        cause = f"{quoted(on_one_line(entry[0]))} is not a use and a total of one resource"
        raise Unreadable(entry.start(), cause) from None
    if reserved:
        usage.reserved[name] = reserved

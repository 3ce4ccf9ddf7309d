"""What the readers of all cluster formats share while they work through one file."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from fakecluster.errors import Problem, nearest
from fakecluster.formats.clusters.cluster_file import DEFAULT_BOOT_S, EntryPoint, NodeDetails
from fakecluster.formats.clusters.instance_types import InstanceType, nearest_instance_type
from fakecluster.formats.clusters.leaves import HARMLESS, REPORTED, Row
from fakecluster.formats.clusters.placeholders import find_placeholder
from fakecluster.formats.clusters.trees import is_given, within
from fakecluster.formats.values import MAX_PROBLEMS, Checker, Default, Value, printable, quoted
from fakecluster.spec.machines import Offering
from fakecluster.spec.pools import MAX_DEVICES, Detected, Pool
from fakecluster.spec.settings import Spelling, as_flag
from fakecluster.spec.system import SystemSettings
from fakecluster.spec.units import RAY_NAMES

MAX_POOLS = 1000
_MAX_NAME_LENGTH = 400
_MAX_AMOUNT = 2**63  # Ray's C++ holds no more
_LIKENESS_OF_A_MISSPELLING = 0.8
Number = TypeVar("Number", int, float)


class Reading(Checker):
    """A Checker that also knows placeholders, the common overrides, and the pools found."""

    def __init__(self, settings: Mapping[str, Value], spell: Spelling = as_flag) -> None:
        super().__init__()
        self.settings, self.spell = settings, spell
        self.places: dict[str, Value] = {}
        self.nodes: dict[str, NodeDetails] = {}
        self.machines: Mapping[str, str] = {}  # the types that the user has given groups
        self.reserved: Mapping[str, float] = {}  # and the system's share of a machine
        self.offerings: dict[str, Offering] = {}
        self.evictable: list[str] = []  # the groups whose busy pods Karpenter may evict
        self.detected: dict[str, Detected] = {}
        self.store_bytes: dict[str, int] = {}  # by pool
        self.unread_models: list[str] = []  # accelerators that only a running node knows of
        self.notes: list[str] = []
        self.warnings: list[Problem] = []
        self.fatal: list[tuple[str, Problem]] = []  # what would keep the real cluster from working
        self.cloud = "aws"
        self.used: set[Value] = set()
        self.verdicts: dict[Value, Row] = {}  # where the value decides the class, and not its key
        self.entry_point: EntryPoint | None = None
        self.quota_caps: dict[str, int] = {}
        self.are_sizes_known = True
        self._unknown_keys = 0

    def use(self, *values: Value) -> None:
        """Mark values, and all that they hold, as used."""
        for value in values:
            self.used.update(within(value))

    def excuse(self, value: Value, why: str, subject: str = "") -> None:
        """Call a value harmless, unless it is also used or reported."""
        self.verdicts.setdefault(value, Row(HARMLESS, why, (subject or str(value.key),)))

    def report(self, value: Value, what: str, subject: str) -> None:
        """Note `what` is not simulated of a value. `subject` names it in the file's note."""
        earlier = self.verdicts.get(value)
        subjects = earlier.subjects if earlier and earlier.kind == REPORTED else ()
        self.verdicts[value] = Row(REPORTED, what, tuple(dict.fromkeys((*subjects, subject))))

    def warn(self, problem: Problem) -> None:
        if len(self.warnings) < MAX_PROBLEMS and problem not in self.warnings:
            self.warnings.append(problem)

    def doom(self, code: str, problem: Problem) -> None:
        """A finding of `check`. Other commands warn of it, and go on."""
        self.fatal.append((code, problem))
        self.warn(problem)

    def setting(self, name: str, in_file: Value) -> Value:
        """The override of a common setting if there is one, or else the file's value."""
        self.places[name] = self.settings.get(name, in_file)
        return self.places[name]

    def reject(self, value: Value, wanted: str) -> None:
        texts = list(value.data)[:1] if isinstance(value.data, dict) else [value.raw]
        if texts and (placeholder := find_placeholder(texts[0])):
            cause = f"{value.path} is the unfilled placeholder {printable(placeholder.text)}."
            self.add(value.problem(cause, placeholder.remedy(self.spell)))
        else:
            super().reject(value, wanted)

    def text(self, value: Value, default: Default) -> str | Default:
        self.used.add(value)
        if len(value.raw) > _MAX_NAME_LENGTH:
            super().reject(value, f"at most {_MAX_NAME_LENGTH} characters")
            return default
        return super().text(value, default)

    def number(self, value: Value, default: Default, minimum: float = 0) -> float | Default:
        return self._bounded(value, super().number(value, None, minimum), default)

    def count(self, value: Value, default: Default, minimum: int = 0) -> int | Default:
        return self._bounded(value, super().count(value, None, minimum), default)

    def _bounded(self, value: Value, number: Number | None, default: Default) -> Number | Default:
        self.used.add(value)
        if number is not None and number >= _MAX_AMOUNT:
            self.reject(value, "a smaller number")
            return default
        return default if number is None else number

    def flag(self, value: Value, default: Default) -> bool | Default:
        self.used.add(value)
        return super().flag(value, default)

    def choice(self, value: Value, choices: Collection[str]) -> str | None:
        """One of a few words."""
        word = self.text(value, None)
        if word is None or word in choices:
            return word
        guess = nearest(word, choices)
        self.reject(value, quoted(guess) if guess else "one of " + ", ".join(choices))
        return None

    def section(self, value: Value, read: str, ignored: str = "", *, closed: bool = False) -> Value:
        """Check a mapping's keys against those that we `read` and those known to be `ignored`.

        A near miss of a key that we read is a problem, since the reading would be wrong. Any other
        stranger gets a warning at most, and only where the format is `closed` to them.
        """
        wanted, known = read.split(), read.split() + ignored.split()
        for key, entry in self.entries(value).items():
            if key in known or self._unknown_keys > 10 * MAX_PROBLEMS:
                continue
            self._unknown_keys += 1
            guess = misspelling_of(key, known)
            cause = f"unknown key {quoted(key)} in {value.path}"
            if guess in wanted and not is_given(value[guess]):
                self.add(entry.key_problem(f"{cause}.", f'Did you mean "{guess}"?'))
            elif guess in wanted or closed:
                guess = guess or nearest(key[:100], wanted)
                remedy = f'Did you mean "{guess}"?' if guess else ""
                self.warn(entry.key_problem(f"{cause} is ignored.", remedy))
        return value

    def entries(self, value: Value) -> dict[str, Value]:
        """A mapping's entries, refusing a placeholder that stands for some of them."""
        entries = {}
        for key, entry in self.mapping(value).items():
            if entry.absent and (placeholder := find_placeholder(key)):
                cause = (
                    f"{value.path} holds the unfilled placeholder {printable(placeholder.text)}."
                )
                self.add(entry.key_problem(cause, placeholder.remedy(self.spell)))
            else:
                entries[key] = entry
        return entries

    def labels(self, value: Value) -> dict[str, str]:
        """Node labels. A placeholder in one would change which tasks fit, so it must be filled."""
        for entry in value:
            if find_placeholder(entry.raw):
                self.reject(entry, "text")
        return {key: self.text(entry, "") for key, entry in self.entries(value).items()}

    def check_resource_name(self, entry: Value) -> None:
        """Warn of a name such as `cpu`, which Ray takes for a custom resource."""
        name = str(entry.key)
        meant = RAY_NAMES.get(name.lower(), name)
        if meant != name:
            cause = f"{quoted(name)} is a custom resource to Ray."
            self.warn(entry.key_problem(cause, f'Did you mean "{meant}"?'))

    def refuse_instance_type(self, value: Value, remedy: str) -> None:
        """Note that a node's resources hang on an instance type whose size is not known."""
        if find_placeholder(value.raw):
            self.reject(value, "an instance type")
            return
        guess = nearest_instance_type(value.raw[:100]) if len(self.problems) < 10 else None
        cause = f"the instance type {value.shown} is unknown, so its resources cannot be derived."
        self.add(
            value.problem(cause, f'Did you mean "{guess}"? If not: {remedy}' if guess else remedy)
        )

    def limits(
        self, pool: str, least: Value, most: Value, defaults: tuple[int, int]
    ) -> tuple[int, int]:
        """A pool's minimum and maximum, after overrides."""
        least = self.setting(f"{pool}.min_workers", least)
        most = self.setting(f"{pool}.max_workers", most)
        return self.ordered(
            least, self.count(least, defaults[0]), most, self.count(most, defaults[1])
        )

    def ordered(self, least: Value, minimum: int, most: Value, maximum: int) -> tuple[int, int]:
        """Both counts, noting a problem if they are the wrong way round."""
        places = {(problem.source, problem.line, problem.column) for problem in self.problems}
        is_unread = is_given(most) and (most.source, most.line, most.column) in places
        if minimum > maximum and not is_unread:
            low, high = (printable(str(value.key)) for value in (least, most))
            origin = "is" if is_given(most) else "defaults to"
            cause = f"{least.path} is {minimum}, but {high} {origin} {maximum}."
            place = least if is_given(least) else most
            self.add(place.problem(cause, f"Lower {low} or raise {high}."))
        return minimum, max(minimum, maximum)

    def pool(
        self,
        name: str,
        place: Value,
        resources: Mapping[str, float],
        machine: InstanceType | None,
        instance_type: str | None = None,
        **settings: Any,
    ) -> Pool:
        """A Pool, with its details kept for the ClusterFile."""
        if name in self.nodes or not name:
            cause = f"two pools are named {quoted(name)}." if name else "this pool has no name."
            self.add(place.problem(cause, "Give each pool a name of its own."))
        if len(self.nodes) > MAX_POOLS:
            cause = f"the file passes the limit of {MAX_POOLS:,} pools."
            self.add(place.problem(cause, "Remove some."))
            self.finish()
        if any(amount >= _MAX_AMOUNT for amount in resources.values()):
            cause = f"pool {quoted(name)} has more of a resource than Ray can count."
            self.add(place.problem(cause, "Check the units."))
        for device in sorted(resources.keys() & SystemSettings().device_resources):
            if MAX_DEVICES < resources[device] < _MAX_AMOUNT:
                cause = f"pool {quoted(name)} passes the limit of {MAX_DEVICES:,} {device} a node."
                self.add(place.problem(cause, "Give what one node has."))
        kept = {key: amount for key, amount in resources.items() if amount or key == "CPU"}
        self.nodes[name], self.places[name] = NodeDetails(kept, machine, instance_type), place
        boot_s = DEFAULT_BOOT_S if "min_workers" in settings else 0  # a head is there at once
        return Pool.from_ray(name or "?", kept, boot_s=boot_s, **{"max_workers": 0, **settings})

    def cluster_settings(
        self, body: Value, idle_timeout_s: float, upscaling_speed: float
    ) -> dict[str, Any]:
        """The common cluster-wide settings as ClusterSpec takes them, after overrides."""
        idle = self.setting("idle_timeout_minutes", body["idle_timeout_minutes"])
        speed = self.setting("upscaling_speed", body["upscaling_speed"])
        minutes = self.number(idle, None)
        return {
            "idle_timeout_s": idle_timeout_s if minutes is None else round(minutes * 60, 6),
            "upscaling_speed": self.number(speed, upscaling_speed),
            "max_workers": self.count(self.setting("max_workers", body["max_workers"]), None),
        }


def misspelling_of(key: str, known: Collection[str]) -> str | None:
    """The known key that this one is very close to, whatever its case and separators."""

    def letters(text: str) -> str:
        return re.sub(r"[-_ ]", "", text[:100].lower())

    by_letters = {letters(name): name for name in known}
    swapped = [name for name in by_letters if sorted(name) == sorted(letters(key))]
    close = difflib.get_close_matches(letters(key), by_letters, 1, _LIKENESS_OF_A_MISSPELLING)
    return next((by_letters[name] for name in close + swapped), None)

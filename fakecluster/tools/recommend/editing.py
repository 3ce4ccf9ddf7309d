"""Writes new values into a cluster file's text, and checks that it then says what was meant."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from fakecluster.errors import InputError
from fakecluster.formats.clusters import ClusterFile, read_with_settings
from fakecluster.formats.clusters.rewriting import CannotRewrite, rewritten
from fakecluster.formats.clusters.trees import DefaultValue
from fakecluster.tools.recommend.knobs import Knob, named_knobs

Changes = Mapping[Knob, Any]  # the values that differ from today's


class Unusable(Exception):
    """Settings that could not be deployed, or would look cheap for a wrong reason."""


class Unwritable(Unusable):
    """A setting that the file's text cannot take, whatever its value."""


def edited(file: ClusterFile, changes: Changes) -> ClusterFile:
    """The file as it reads with these changes. Raises Unusable."""
    for knob in changes:
        _check_place(file, knob)
    written = {knob.place: knob.written(value) for knob, value in changes.items()}
    try:
        new = read_with_settings(rewritten(file.source, written), file.settings)
    except CannotRewrite as error:
        raise Unwritable(f"{error}.") from None
    except InputError as error:
        raise Unusable(error.problems[0].cause) from None
    _check_read_back(file, new, changes)
    known = {problem.cause for problem in file.warnings}
    added = [problem.cause for problem in new.warnings if problem.cause not in known]
    if added and len(new.warnings) > len(file.warnings):
        raise Unusable(added[0])
    _check_machines(file, new)
    return new


def why_fixed(file: ClusterFile, knob: Knob) -> str:
    """Why no other value of this setting can be written. Empty if one can.

    One that has values of the user's may need another setting to change with it, so only its
    place is judged. For any other, the next value up or down must do.
    """
    others = [value for value in knob.values if value != knob.today][:1]
    if not isinstance(knob.today, str | bool):
        others += [max((knob.today or 0) + step, 0) for step in (knob.unit, -knob.unit)]
    reasons = []
    for value in (each for each in others if each != knob.today):
        try:
            edited(file, {knob: value})
            return ""
        except Unwritable as error:
            return str(error)
        except Unusable as error:
            reasons.append(str(error))
    return "" if knob.values else reasons[0]


def _check_place(file: ClusterFile, knob: Knob) -> None:
    if knob.place.source != file.name:
        raise Unwritable(f"{knob.place.source} gives its value.")
    if knob.pool and isinstance(file.body["available_node_types"], DefaultValue):
        raise Unwritable("the file has no node types of its own.")


def _check_read_back(old: ClusterFile, new: ClusterFile, changes: Changes) -> None:
    before = {key: leaf.value for key, leaf in old.leaves.items()}
    if sum(before.get(key) != leaf.value for key, leaf in new.leaves.items()) > len(changes):
        raise Unwritable("an alias shares its value with another key.")
    found = named_knobs(new)
    for knob, value in changes.items():
        if knob.name in found and found[knob.name].today != value:
            raise Unwritable("another key or an option decides it.")


def _check_machines(old: ClusterFile, new: ClusterFile) -> None:
    """Resources that a file states are believed, even where its machine does not have them."""
    for name, node in new.nodes.items():
        before = old.nodes.get(name, node)
        is_other_type = node.instance_type != before.instance_type
        if node.machine is None and is_other_type:
            raise Unusable(f"the size of {node.instance_type} is not known.")
        if node.machine is None or not node.instance_type:
            continue
        has = {"CPU": node.machine.cpus, "GPU": math.ceil(node.machine.gpus)}
        has["memory"] = node.machine.memory_bytes or math.inf
        for resource, amount in has.items():
            stated = node.resources.get(resource, 0)
            is_new = is_other_type or stated > before.resources.get(resource, 0)
            if is_new and stated > amount:
                kind = node.instance_type
                raise Unusable(f"the file gives {name} more {resource} than a {kind} has.")

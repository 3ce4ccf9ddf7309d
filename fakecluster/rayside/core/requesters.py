"""Finds out for which dataset, run or trial one of Ray's libraries asks for resources.

The libraries pass on no such name, so it is read from the stack of the call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from fakecluster.rayside.catalog import DATA, TRAIN, library_of
from fakecluster.record.explanation import some_of
from fakecluster.sim.kernel import frames
from fakecluster.sim.world.resources import Amounts, to_amounts


def maker_of_group() -> tuple[str, str]:
    """The library that is making a placement group, if any, and what the group is for."""
    maker = ""
    for library, frame in _library_frames():
        maker = maker or library
        if frame.f_code.co_name == "_schedule_trial_actor":
            return library, f"trial {frame.f_locals['trial']}"
        if run := _training_run(frame):
            return TRAIN, f"workers of the training run {run}"
    return "" if _is_called_by_user() else maker, ""


class Requesters:
    """Data and Train send their wishes to one actor, which calls `request_resources` for all."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # by the id under which a wish is sent

    def note_wish(self, arguments: Sequence[Any]) -> None:
        """A library is calling that actor. `arguments` alternate between keywords and values."""
        key = next((value for value in arguments[1::2] if isinstance(value, str)), None)
        if key is not None and key not in self._names:
            self._names[key] = _name_of_caller()

    def of_request(self) -> dict[str, set[Amounts]]:
        """Who is behind the `request_resources` that is being called, with the shapes of each."""
        for library, frame in _library_frames():
            if (wishes := _wishes_in(frame.f_locals.get("self"))) is not None:
                shapes: dict[str, set[Amounts]] = {}
                for key, bundles in wishes.items():
                    name = self._names.get(key) or library
                    shapes.setdefault(name, set()).update(map(to_amounts, bundles))
                return {name: amounts for name, amounts in shapes.items() if amounts}
        return {}


def _library_frames() -> Iterator[tuple[str, FrameType]]:
    """Those of the running call, innermost first."""
    for frame in frames.stack(frames.caller(1)):
        if library := library_of(frames.module_of(frame)):
            yield library, frame


def _is_called_by_user() -> bool:
    """Whether the user's own code made the call, though a library may be running that code."""
    for frame in frames.stack(frames.caller(1)):
        if library_of(frames.module_of(frame)):
            return False
        if frames.is_users(frame):
            return True
    return True


def _wishes_in(owner: Any) -> dict[str, Any] | None:
    """The bundles by id, if this is Data's coordinator, or the requester that came before it."""
    fields = getattr(owner, "__dict__", {})
    if "_ongoing_reqs" in fields:
        return {key: wish.requested_resources for key, wish in fields["_ongoing_reqs"].items()}
    if "_resource_requests" in fields:
        return {key: bundles for key, (bundles, _) in fields["_resource_requests"].items()}
    return None


def _name_of_caller() -> str:
    innermost = ""
    for library, frame in _library_frames():
        innermost = innermost or library
        fields = getattr(frame.f_locals.get("self"), "__dict__", {})
        if library == DATA and "_dataset_id" in fields and fields.get("_topology"):
            stages = [stage.name for stage in fields["_topology"] if stage.input_dependencies]
            name = fields["_dataset_id"].rsplit("_", 2)[0]  # the rest differs from run to run
            return f"{DATA} ({name}: {some_of(stages)})"
        if run := _training_run(frame):
            return f"{TRAIN} (training run {run})"
    return innermost


def _training_run(frame: FrameType) -> str | None:
    if library_of(frames.module_of(frame)) != TRAIN:
        return None
    fields = getattr(frame.f_locals.get("self"), "__dict__", {})
    if context := fields.get("_train_run_context"):
        return str(context.run_config.name)
    trial = frame.f_locals.get("trial_info")  # of Train V1, which runs as a trial of Tune
    return trial and str(trial.experiment_name)

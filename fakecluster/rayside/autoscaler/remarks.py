"""Records what the autoscaler tells the user, in its own words."""

from __future__ import annotations

import re

from fakecluster.record import events
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.world.world import World

PATCHES = PatchTable()
# Ray says these again and again for as long as they hold.
_COMPLAINT = re.compile("No available node types|cannot be scheduled right now")


@PATCHES.computed("ray._private.event.event_logger:get_event_logger", at_home=False)
def _event_logger(*, world: World) -> object:
    """The autoscaler's own would write to a file, where nobody reads it."""
    remarks = Remarks(world)
    return lambda *_: remarks


class Remarks:
    """Stands in for Ray's event logger."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._complaints: set[str] = set()

    def info(self, message: str) -> None:
        if not self._world.head.alive:
            return  # v2 plans launches before the head has joined, but makes none
        # Ray prints protobuf maps, whose order changes from process to process.
        text = re.sub(
            r"\{([^{}]*)\}", lambda m: f"{{{', '.join(sorted(m[1].split(', ')))}}}", message
        )
        if _COMPLAINT.search(text):
            if text in self._complaints:
                return
            self._complaints.add(text)
        self._world.record(events.AUTOSCALER_SAID, detail=text)

    warning = error = info

    def debug(self, message: str) -> None:
        """Ray does not show these either."""

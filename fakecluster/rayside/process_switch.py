"""The switch between simulated processes, with the parts that other code must reach."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable

from fakecluster.sim.apart.names import Names
from fakecluster.sim.apart.output import DriversOutput, Streams
from fakecluster.sim.apart.own_modules import OwnModules
from fakecluster.sim.apart.switch import Switch
from fakecluster.sim.runtime.processes import Process


class ProcessSwitch(Switch[Process]):
    """Swaps the globals whenever the baton passes to a strand of another process."""

    def __init__(self, main: Process) -> None:
        super().__init__(main)
        self.names = Names()
        self.drivers_output = DriversOutput()
        self.own_modules: Callable[[], OwnModules]

    def import_first_from(self, folders: Iterable[str]) -> None:
        """For the running process, which is not the driver."""
        self.own_modules().put_first(folders)

    def streams_given_to(self, driver: Process) -> Streams:
        if driver is self.current:
            return sys.stdout, sys.stderr
        return driver.streams or self.drivers_output.streams

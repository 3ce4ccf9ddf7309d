"""Ray's own Python, wired to the simulator through its private API."""

from fakecluster.sim.kernel import frames

frames.holds_state(__name__)

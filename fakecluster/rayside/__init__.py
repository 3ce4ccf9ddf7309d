"""Ray's own Python, wired to the simulator through its private API."""

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import callers

frames.holds_state(__name__)
callers.keep_real_time(__name__)

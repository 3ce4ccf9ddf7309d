"""What Ray's workers would do: tasks, actors and objects. Knows nothing of Ray's Python."""

from fakecluster.sim.kernel import frames

frames.holds_state(__name__)

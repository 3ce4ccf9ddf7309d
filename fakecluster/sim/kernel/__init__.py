"""The virtual clock, the strands that run on it, and seeded randomness."""

from fakecluster.sim.kernel import frames

frames.holds_state(__name__)

"""What Ray's GCS, its raylets and the cloud would do. Knows nothing of Ray's Python."""

from fakecluster.sim.kernel import frames

frames.holds_state(__name__)

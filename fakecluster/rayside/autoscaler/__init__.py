"""Runs Ray's own autoscaler against the simulated world, one pass of its loop at a time."""

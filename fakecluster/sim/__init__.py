"""The simulator: a clock, a cluster and what runs on it. It imports no Ray."""

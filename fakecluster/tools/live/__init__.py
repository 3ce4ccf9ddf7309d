"""A simulated cluster that runs by the wall clock, and the commands that reach it."""

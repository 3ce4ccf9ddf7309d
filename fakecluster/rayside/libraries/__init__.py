"""Ray's libraries, whose own controllers run on the simulated cluster."""

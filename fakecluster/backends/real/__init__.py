"""Real Ray processes on this machine, kept apart from every other Ray on it."""

"""What Ray's workers would do: tasks, actors and objects. Knows nothing of Ray's Python."""

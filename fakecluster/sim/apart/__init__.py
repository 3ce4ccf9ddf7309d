"""What a real process has to itself, and Python keeps only once: globals, imports and loggers."""

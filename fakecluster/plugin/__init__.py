"""The parts of the pytest plugin. None imports Ray until a test needs it."""

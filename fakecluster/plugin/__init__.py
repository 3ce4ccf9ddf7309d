"""The parts of the pytest plugin. None imports Ray until a test needs it."""

from fakecluster.plugin import plain_imports

plain_imports.install()

"""Step traces of a training job: their files, what is slow in them, and the report."""

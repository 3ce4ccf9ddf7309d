"""A side product: what is slow in the step trace of a training job, and the report of it."""

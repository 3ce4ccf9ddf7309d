"""The `fakecluster` command: one module for each subcommand."""

"""Step traces in the layout of msprof-analyze: a CSV and a JSON file, or one SQLite file."""

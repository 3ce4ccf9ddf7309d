"""Records as text, JSON, CSV and HTML."""

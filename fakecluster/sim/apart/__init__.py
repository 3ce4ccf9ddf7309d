"""What a real process has to itself, and Python keeps only once. `switch.py` is the mechanism."""

"""The trials behind `explain` and `check`: what a cluster does for work, and whether it scales."""

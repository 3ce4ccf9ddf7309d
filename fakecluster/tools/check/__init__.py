"""Short experiments on a simulated cluster: what it does for some work, and whether it scales."""

"""Two side products: Python calls run in job order, and policies that place workflows on VMs."""

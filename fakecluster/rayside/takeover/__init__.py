"""How `ray.init`, commands and child processes are turned to the simulation."""

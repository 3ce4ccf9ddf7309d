"""How both backends start, time and heal a fault."""

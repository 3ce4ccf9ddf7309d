"""`fakecluster recommend`: the cheapest settings of a cluster file that meet some expectations."""

"""`fakecluster review`: what a change to a cluster file does."""

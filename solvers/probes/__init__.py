"""What `solve` finds out about a field by calling it: its use of time, mixing and equilibria."""

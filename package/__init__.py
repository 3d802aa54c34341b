"""Bayesian neural ODEs, as a service and as a library."""

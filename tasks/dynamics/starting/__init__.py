"""Finds the modes of a dynamics job's posterior, and where its chains start."""

"""Runs a dynamics job: warm start, chains on threads, checkpoints and the report."""

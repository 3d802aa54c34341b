"""The report of a job that is still running."""

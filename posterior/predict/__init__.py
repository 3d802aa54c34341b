"""Predictions from a job's draws, on a server or from a download."""

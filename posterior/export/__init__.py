"""A job's draws as one file to download."""

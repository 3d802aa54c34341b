"""A dynamics job's draws in use: from a question to paths and bands."""

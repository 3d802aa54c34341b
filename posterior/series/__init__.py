"""A dynamics job's draws in use: paths, bands, scores and the verdict."""

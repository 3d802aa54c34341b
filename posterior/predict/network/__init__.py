"""A network's draws in use: from new inputs to probabilities and intervals."""

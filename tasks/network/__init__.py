"""A network that is fitted to labelled examples."""

"""The spec of a network job: layers, prior and likelihood, fitted to labelled examples."""

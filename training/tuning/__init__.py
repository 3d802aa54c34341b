"""Finds step sizes at which a network's chains sample the posterior, and checks those given."""

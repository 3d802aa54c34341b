"""Samplers that evaluate the exact density, and so have no bias from their step size."""

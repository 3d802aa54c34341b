"""The samplers of a dynamics job, fitted to the shape of its posterior."""

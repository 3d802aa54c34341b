"""Whether the draws can be taken for a sample of the posterior."""

"""The scores, checks and findings that only a network job has."""

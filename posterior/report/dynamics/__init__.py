"""The scores, charts and findings that only a dynamics job has."""

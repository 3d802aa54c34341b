"""The scores, summaries and findings that only a dynamics job has."""

"""A job's report: scores, diagnostics and the verdict on both."""

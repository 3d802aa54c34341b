"""Uploaded data sets at rest, and as a job sees them. Light enough for the API process."""

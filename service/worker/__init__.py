"""The process that makes one attempt at a job."""

"""Predicting in a process apart from the API: the task, the process and its keeper."""

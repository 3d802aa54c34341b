"""The spec of a job with `task: dynamics`: a system of ODEs, fitted to time series."""

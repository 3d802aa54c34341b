"""The ways to advance a job's chains: together in a CUDA graph, or each on a thread."""

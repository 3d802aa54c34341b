"""The REST API, its durable queue, and the processes that run its jobs."""

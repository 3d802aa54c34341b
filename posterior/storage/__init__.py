"""A job's draws at rest, as shards in a store."""

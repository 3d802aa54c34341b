"""What a job's report holds. The API process reads these models, so they need only pydantic."""

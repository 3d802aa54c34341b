"""The kinds of job. Each takes a spec to a model, data, chains, a report and predictions."""

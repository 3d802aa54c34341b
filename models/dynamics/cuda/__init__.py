"""The density of a dynamics model on a GPU, for many chains and series at once."""

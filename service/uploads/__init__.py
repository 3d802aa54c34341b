"""Taking in an upload: its body, and the process that reads it."""

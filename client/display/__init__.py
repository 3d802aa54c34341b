"""What the command prints. Results go to standard output, progress and warnings to the other."""

"""From the spec of a system of ODEs to its programs, and to its posterior's density."""

"""From scores and diagnostics to a verdict in plain words."""

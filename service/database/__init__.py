"""Jobs, their events, their metrics and the index of their draws, in SQL."""

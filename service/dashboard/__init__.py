"""The pages that a browser shows, in `static/`, and what only they need of the server."""

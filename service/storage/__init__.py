"""Looks after the store: whose it is, how full, what is left over in it, and its outages."""

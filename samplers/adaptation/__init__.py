"""Finds step sizes and masses during burn-in."""

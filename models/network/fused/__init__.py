"""Faster ways to compute what a `Network` does, chosen from its layers and its device."""

"""Receives uploaded files, and has a helper process read them."""

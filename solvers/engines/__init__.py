"""The implementations of a solve, and the choice among them."""

"""Predictions, which are made in a helper process so that the API never imports torch."""

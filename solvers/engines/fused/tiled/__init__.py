"""Kernels that solve a convolutional field, or several samples of a dense one, on tensor cores."""

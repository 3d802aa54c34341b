"""Tsit5 for dense fields, compiled for the CPU by Numba."""

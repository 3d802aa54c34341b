"""Tsit5's step for dense fields, compiled for the CPU by Numba."""

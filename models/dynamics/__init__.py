"""From the spec of a system of ODEs to its posterior's density.

`plain` states the density in PyTorch, and is the file to read first. The other files are its fast
path: they translate the equations into programs for the Numba interpreter of `solvers.dynamics`.
"""

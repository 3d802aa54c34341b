"""A Runge-Kutta solve and its adjoint for small systems, compiled with Numba, in float64.

A field is a `Program`: instructions that one compiled interpreter runs. So no code is generated
from a model, and nothing is compiled for one.
"""

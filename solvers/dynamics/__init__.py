"""The solve of a small system and its adjoint, compiled with Numba, in float64.

A field is a `Program`: instructions that one compiled interpreter runs. So Numba compiles
nothing for a model, and only the explicit steps of a small one are made `native`. `course` solves a
whole series through its doses, and calls `solve` for the way from each event to the next.
"""

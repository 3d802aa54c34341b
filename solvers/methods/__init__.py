"""Runge-Kutta methods, each given by its tableau."""

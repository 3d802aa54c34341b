"""Compiles, caches and launches kernels: CUDA through NVRTC, and CPU code through Numba."""

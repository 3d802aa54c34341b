"""A small dense network's whole posterior, compiled for the CPU and for CUDA."""

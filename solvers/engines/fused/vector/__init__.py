"""Kernels that solve one sample of a small dense field a block, with its weights in registers."""

"""The fused CUDA engine: kernels generated for one field and compiled at run time."""

"""The fused CUDA engine: kernels generated for one dense field and compiled at run time."""

"""Fused kernels in Numba, compiled for the processor that runs them."""

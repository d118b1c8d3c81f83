"""Fused kernels in Triton."""

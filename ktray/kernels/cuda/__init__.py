"""Fused kernels in Triton. An op that is not exported here runs as its reference."""

from ktray.kernels.cuda.attention import causal_attention
from ktray.kernels.cuda.memory import memory_scan

__all__ = ["causal_attention", "memory_scan"]

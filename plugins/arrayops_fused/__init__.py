"""Fused kernels from traced formulas."""

"""Fused kernels from traced formulas.

The modules here know no hardware: they trace a job's formula, schedule its passes and plan its
memory. A target, such as `cpu`, translates the primitives and supplies the loops.
"""

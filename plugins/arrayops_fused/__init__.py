"""Engines that compile a program into fused kernels.

The modules here know no hardware. They lower a job's graph, order it into passes, choose its loops
and plan its memory. The packages `cpu` and `cuda` turn those into machine code.
"""

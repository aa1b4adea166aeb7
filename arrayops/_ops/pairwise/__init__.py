"""Distances and kernels between two sets of points."""

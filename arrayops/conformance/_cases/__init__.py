"""Deterministic inputs, by family of ops."""

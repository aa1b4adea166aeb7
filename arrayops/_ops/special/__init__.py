"""Logarithms of the special functions that probability distributions need."""

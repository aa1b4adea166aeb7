"""Arithmetic on logarithms, and the softmax family."""

"""Norms and normalisations."""

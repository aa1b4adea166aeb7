"""Chooses the checks of a run, runs them, and records which implementation answered."""

"""Runs a call: converts its arguments, chooses a backend, and caches the plan."""

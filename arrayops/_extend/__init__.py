"""Turns a user's Python function into an op: it is traced once, and its graph is the formula."""

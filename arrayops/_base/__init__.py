"""Dtypes, shapes, type aliases and errors. Nothing here knows an op or an array library."""

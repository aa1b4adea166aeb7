"""The checks: plain functions that take a `Trial` and raise `Failure`."""

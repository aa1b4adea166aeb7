"""Adapters, hooks, and the registry of the backends that implement them."""

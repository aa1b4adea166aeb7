"""The ops, by family. Each has a formula, a derivative rule, error bounds and a function."""

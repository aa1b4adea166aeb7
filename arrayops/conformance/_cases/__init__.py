"""The inputs of each op, the catalogue that pairs them with its reference, and their answers."""

"""Reference formulas that give exact answers and error allowances. They share no code with ops."""

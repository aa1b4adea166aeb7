"""Cross-entropies, entropy and KL divergence."""

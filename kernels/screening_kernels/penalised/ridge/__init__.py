"""Ridge paths and least-norm fits: one decomposition serves every penalty."""

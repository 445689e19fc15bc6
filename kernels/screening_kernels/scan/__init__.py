"""The inner loop of a pass: the moments of a tile, and the largest entries of a table."""

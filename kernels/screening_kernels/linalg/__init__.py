"""Products, decompositions and standardisation, and the dataclasses that pass through `jit`."""

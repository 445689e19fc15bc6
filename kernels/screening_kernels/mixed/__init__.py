"""The arithmetic of a linear mixed model. Its loops end when the data says, so it runs in NumPy."""

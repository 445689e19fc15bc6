"""Linear and generalised linear fits: losses, penalties and their solvers."""

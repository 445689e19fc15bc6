"""The `screening` command. Nothing is imported here, so that it starts before JAX loads."""

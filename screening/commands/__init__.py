"""The commands that work on data. Each turns its arguments into a table, and perhaps a plot."""

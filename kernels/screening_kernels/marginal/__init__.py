"""Scores of one column at a time, with bounds on their errors."""

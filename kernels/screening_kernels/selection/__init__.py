"""Iterated screening: from many columns to a small model."""

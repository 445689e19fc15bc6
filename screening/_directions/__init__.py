"""Directions of ascent, after Gillard and Zhigljavsky (2018)."""

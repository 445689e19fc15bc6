"""Dimension reduction: the MAVE family, SiER and SPLS."""

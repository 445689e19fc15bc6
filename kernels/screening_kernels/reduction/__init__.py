"""Dimension reduction: local-linear fits, the MAVE family, SiER and SPLS."""

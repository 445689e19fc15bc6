"""Penalised paths: ridge, the lasso and its relatives, and their cross-validation."""

"""Generators of small test data with known labels, and helpers that run the command line."""

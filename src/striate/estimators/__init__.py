"""Closed-form estimators on backbone features, in NumPy only."""

"""Explanations of predictions: one module per method."""

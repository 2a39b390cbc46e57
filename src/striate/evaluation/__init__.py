"""Scoring a model on images that it has not seen, and stating what the score is based on."""

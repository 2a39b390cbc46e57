"""Boxes, masks and annotations, with their geometry."""

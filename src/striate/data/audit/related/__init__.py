"""Finding images that show the same picture or scene: augmented copies, video frames and overlapping tiles."""

"""Image decoding and atomic file writes."""

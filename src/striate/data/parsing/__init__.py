"""What the annotation readers share: text decoding, pairing files with images, and validating objects."""

"""Data sets: reading them from files or memory, scanning their images, auditing and splitting them."""

"""The detection heads, their losses, and the postprocessing inside their graphs."""

"""Feature extraction with a frozen backbone, its persistent cache, and the per-run buffer."""

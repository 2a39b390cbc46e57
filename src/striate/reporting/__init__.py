"""Self-contained HTML reports: page parts, line plots, thumbnails and the sections that every task shares."""

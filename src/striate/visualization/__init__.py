"""Drawing of boxes, masks, heatmaps, captions and grids."""

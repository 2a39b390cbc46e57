"""PyTorch backbones, their weights and devices. `catalog` and `weights_source` do not import torch."""

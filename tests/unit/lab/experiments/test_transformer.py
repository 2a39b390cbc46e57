import torch

from striate.lab.experiments.transformer import distort_split
from striate.lab.tensor_data import TensorSplit


def test_distortion_keeps_the_image_on_the_canvas():
    squares = torch.zeros(200, 1, 28, 28, dtype=torch.uint8)
    squares[:, :, 7:21, 7:21] = 255
    distorted = distort_split(TensorSplit(squares, torch.zeros(200)), seed=0)
    relative_areas = distorted.images.sum((1, 2, 3)) / (255 * 14**2)
    assert 0.95 * 0.7**2 < relative_areas.min() < 0.6
    assert 1.3 < relative_areas.max() < 1.05 * 1.2**2

"""The same generator in torch, with torchvision writing its images. Usage: COUNT OUTPUT_DIRECTORY"""

import sys

import torch
from torchvision.utils import save_image

from striate.models.architectures.gan import LATENT_SIZE, Generator

image_count = int(sys.argv[1])
generator = Generator(class_count=1, image_size=28, channels=1).eval()
with torch.inference_mode():
    images = generator(torch.randn(image_count, LATENT_SIZE), torch.ones(image_count, 1))
for index, image in enumerate(images):
    save_image((image + 1) / 2, f"{sys.argv[2]}/torch-{index}.png")

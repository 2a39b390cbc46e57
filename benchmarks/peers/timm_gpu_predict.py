"""A half-precision timm loop on a GPU, with 16 loader workers. Usage: python timm_gpu_predict.py NETWORK DIRECTORY"""

import json
import sys

import timm
import torch
from torchvision.datasets import ImageFolder

network = timm.create_model(sys.argv[1], pretrained=True).eval().half().cuda().to(memory_format=torch.channels_last)
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
loader = torch.utils.data.DataLoader(ImageFolder(sys.argv[2], transform), 128, num_workers=16, pin_memory=True)
with torch.inference_mode():
    labels = [network(images.cuda(non_blocking=True).half()).argmax(1) for images, _ in loader]
print(json.dumps(torch.cat(labels).tolist()))

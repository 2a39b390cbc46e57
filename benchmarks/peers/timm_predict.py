"""A plain timm loop that prints each image's class index. Usage: NETWORK FILE_OR_DIRECTORY"""

import json
import sys
from pathlib import Path

import timm
import torch
from PIL import Image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")

model = timm.create_model(sys.argv[1], pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
input_path = Path(sys.argv[2])
paths = [input_path]
if input_path.is_dir():
    paths = [path for path in input_path.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES]
with torch.inference_mode():
    class_indices = {str(path): int(model(transform(Image.open(path).convert("RGB"))[None]).argmax()) for path in paths}
print(json.dumps(class_indices))

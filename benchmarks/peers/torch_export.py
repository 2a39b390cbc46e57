"""timm's ConvNeXt-Tiny to ONNX by the faster, tracing exporter, verified on photos. Usage: DATA OUTPUT_DIRECTORY"""

import os
import sys

import timm
import torch
from torchvision.datasets import ImageFolder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

model = timm.create_model("convnext_tiny.in12k_ft_in1k", pretrained=True).eval()
dataset = ImageFolder(sys.argv[1], timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
export_path = f"{sys.argv[2]}/torch.onnx"
torch.onnx.export(model, (dataset[0][0][None],), export_path, input_names=["images"], dynamo=False)
session = onnxruntime.InferenceSession(export_path)
with torch.inference_mode():
    expected_classes = [int(model(image[None]).argmax()) for image, _ in dataset]
actual_classes = [int(session.run(None, {"images": image[None].numpy()})[0].argmax()) for image, _ in dataset]
print(sum(actual == expected for actual, expected in zip(actual_classes, expected_classes)))

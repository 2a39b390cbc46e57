"""A linear probe: frozen timm features and logistic regression. Usage: DATA [NETWORK]"""

import json
import sys
import time

import timm
import torch
from sklearn.linear_model import LogisticRegression
from torchvision.datasets import ImageFolder

network_name = sys.argv[2] if len(sys.argv) > 2 else "convnext_tiny.in12k_ft_in1k"
backbone = timm.create_model(network_name, pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(backbone))


@torch.inference_mode()
def extract_features(split: str) -> tuple[torch.Tensor, list[int]]:
    dataset = ImageFolder(f"{sys.argv[1]}/{split}", transform)
    return torch.cat([backbone(batch) for batch, _ in torch.utils.data.DataLoader(dataset, 16)]), dataset.targets


head = LogisticRegression(max_iter=1000).fit(*extract_features("train"))
trained_at = time.time()
print(json.dumps({"trained_at": trained_at, "accuracy": head.score(*extract_features("test"))}))

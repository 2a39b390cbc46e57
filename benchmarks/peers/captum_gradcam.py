"""Captum's Grad-CAM on timm's ConvNeXt-Tiny, drawn on each photo. Usage: INPUT_DIRECTORY OUTPUT_DIRECTORY"""

import sys
from pathlib import Path

import timm
from captum.attr import LayerGradCam
from PIL import Image
from torchvision.transforms.functional import to_pil_image

model = timm.create_model("convnext_tiny.in12k_ft_in1k", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
gradcam = LayerGradCam(model, model.stages[-1])
for path in Path(sys.argv[1]).iterdir():
    image = Image.open(path).convert("RGB")
    batch = transform(image)[None]
    heatmap = gradcam.attribute(batch, int(model(batch).argmax()), relu_attributions=True)
    overlay = to_pil_image(heatmap[0] / (heatmap.max() + 1e-9)).resize(image.size).convert("RGB")
    Image.blend(image, overlay, 0.5).save(Path(sys.argv[2], "captum.png"))

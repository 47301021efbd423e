"""Small untrained models."""

import numpy as np
import pytest
from PIL import Image

from tests.frameworks.sample import WHOLE, path_of

torch = pytest.importorskip("torch")


def lively_yolo(ultralytics, task):
    """An untrained model whose boxes and scores vary over the image. Its masks fill their boxes."""
    torch.manual_seed(0)
    model = ultralytics.YOLO(f"yolo11n{task}.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    photos = np.stack([np.asarray(Image.open(path_of(image))) for image in WHOLE["images"][:4]])
    head = model.model.model[-1]
    with torch.no_grad():
        model.model.train()(torch.tensor(photos).permute(0, 3, 1, 2) / 255)
        for branch in head.cv3:
            branch[-1].bias[:], branch[-1].bias[:2] = -30, -2
        for branch in head.cv2:
            branch[-1].bias[:] = -0.5 * torch.arange(16).repeat(4)
        if task == "-seg":
            head.proto.cv3.bn.weight[:], head.proto.cv3.bn.bias[:] = 0, 1
            for branch in head.cv4:
                branch[-1].weight[:], branch[-1].bias[:] = 0, 1
    model.model.names = {number: f"class {number}" for number in model.names}
    return model

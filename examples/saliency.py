"""Trains a small classifier in PyTorch, and saves it as `classifier.onnx` with one `image.npy`.

It tells a horizontal stroke from a vertical one, in noise. docs/onnx.md goes on from these files
to a saliency map, with no PyTorch.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn

SIDE, STROKE = 16, 6


def drawings(count):
    images, labels = 0.2 * torch.randn(count, 1, SIDE, SIDE), torch.randint(2, (count,))
    for image, is_vertical in zip(images, labels, strict=True):
        row, column = torch.randint(SIDE - STROKE, (2,))
        (image.mT if is_vertical else image)[0, row, column : column + STROKE] += 1
    return images, labels


def main(folder=Path()):
    torch.manual_seed(0)
    features = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU()
    classifier = nn.Sequential(*features, nn.MaxPool2d(SIDE - 4), nn.Flatten(), nn.Linear(8, 2))
    optimiser = torch.optim.Adam(classifier.parameters(), 0.01)
    for _ in range(100):
        images, labels = drawings(32)
        optimiser.zero_grad()
        nn.functional.cross_entropy(classifier(images), labels).backward()
        optimiser.step()

    torch.onnx.export(
        classifier.eval(),
        (images,),
        folder / "classifier.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        verbose=False,
    )
    np.save(folder / "image.npy", drawings(1)[0].numpy())
    return classifier


if __name__ == "__main__":
    main()

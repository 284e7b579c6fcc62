"""Small networks of each kind, in PyTorch, and how one is exported and compared."""

import io
import warnings
from contextlib import redirect_stdout

import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, 4, 3, 1, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.inner = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2), nn.Hardswish()
        )
        self.up, self.norm = nn.ConvTranspose2d(4, 2, 2, 2), nn.GroupNorm(1, 2)
        self.last = nn.Linear(6, 3)

    def forward(self, x):
        h = self.first(x)
        h = h + self.inner(h)
        smooth = functional.interpolate(h, scale_factor=2, mode="bilinear")
        blocky = functional.interpolate(h, size=x.shape[2:], mode="nearest")
        both = torch.cat([smooth * blocky, self.norm(self.up(h)) ** 2], 1)
        pooled = functional.adaptive_avg_pool2d(functional.avg_pool2d(both, 3, 2, 1), 1)
        return self.last(pooled.flatten(1))


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layers = kind(3, 4, batch_first=True, **options)
        self.last = nn.Linear(8 if options.get("bidirectional") else 4, 2)

    def forward(self, x):
        return self.last(self.layers(x)[0]).tanh().sum(1)


class Decoder(nn.Module):
    """Attention written out as language models have it, and then PyTorch's own layer."""

    def __init__(self):
        super().__init__()
        self.positions, self.norm = nn.Embedding(9, 8), nn.LayerNorm(8)
        self.qkv = nn.Linear(8, 24)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True)

    def forward(self, x):
        batch, steps, width = x.shape
        x = x + self.positions(torch.arange(steps))
        q, k, v = (
            part.view(batch, steps, 2, -1).transpose(1, 2)
            for part in self.qkv(self.norm(x)).split(width, 2)
        )
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.layer(x + seen.transpose(1, 2).reshape(batch, steps, width))[:, -1].log_softmax(
            -1
        )


def perceptron():
    return nn.Sequential(
        nn.Linear(5, 7),
        nn.Tanh(),
        nn.Dropout(),
        nn.Linear(7, 6),
        nn.SiLU(),
        nn.Linear(6, 3),
        nn.Softmax(1),
    )


# Each with the shape of one item of its batch.
NETWORKS = {
    "perceptron": (perceptron, (5,)),
    "convolutional": (Residual, (3, 8, 8)),
    "lstm": (lambda: Recurrent(nn.LSTM, num_layers=2, bidirectional=True), (6, 3)),
    "gru": (lambda: Recurrent(nn.GRU), (6, 3)),
    "rnn": (lambda: Recurrent(nn.RNN), (6, 3)),
    "transformer": (Decoder, (5, 8)),
}


def randomised(network):
    """An exporter merges weights that are equal, as those of fresh normalisations are."""
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 1.5) if name.endswith("running_var") else (-0.6, 0.6)))
    return network.eval()


def export(network, example, file, dynamo, dynamic=(0,), **options):
    if dynamo:
        options["dynamic_shapes"] = (dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC),)
    else:
        options["dynamic_axes"] = {"x": {axis: f"axis{axis}" for axis in dynamic}}
    with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        names = {"input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(network, (example,), file, dynamo=dynamo, **names, **options)

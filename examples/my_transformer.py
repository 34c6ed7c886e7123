"""A small Transformer, as a plain torch module. Morrow trains, stops, tunes and saves it.

morrow walkforward --predictor examples/my_transformer.py:Transformer --set width=32
morrow walkforward --predictor examples/my_transformer.py:Transformer-msoa
"""

import torch
from torch import nn


class Transformer(nn.Module):
    window = 6

    def __init__(self, n_inputs, n_outputs, width=16, heads=2):
        super().__init__()
        self.embed = nn.Linear(n_inputs, width)
        self.position = nn.Parameter(0.1 * torch.randn(60, width))  # A window has 60 bars at most.
        self.encoder = nn.TransformerEncoderLayer(
            width, heads, 2 * width, 0.0, batch_first=True, norm_first=True
        )
        self.head = nn.Sequential(nn.Flatten(), nn.LazyLinear(n_outputs))

    def forward(self, x):  # (batch, bars, inputs) to (batch, n_outputs)
        return self.head(self.encoder(self.embed(x) + self.position[: x.shape[1]]))

"""Conventional PyTorch implementations of the networks and the training loop."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from time import sleep

import numpy as np
import torch
from torch import nn

CORE_COUNT = 2
EARLY_STOPPING_FRACTION = 0.3  # Morrow's maximum early-stopping patience, as a fraction of the epochs.


class RecurrentLayer(nn.Module):
    """An Elman recurrent layer, with FastRNN's residual connection if `residual` is given."""

    def __init__(
        self, input_size: int, width: int, activation: Callable, residual: tuple[float, float] | None = None
    ) -> None:
        """Map `input_size` features to `width` units with `activation`.

        `residual` holds the initial logits of FastRNN's alpha and beta.
        """
        super().__init__()
        self.input_projection, self.recurrent_projection, self.activation = (
            nn.Linear(input_size, width),
            nn.Linear(width, width, bias=False),
            activation,
        )
        self.residual_logits = residual and nn.Parameter(torch.tensor(residual))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the hidden states for `x`, of shape (batch, steps, features)."""
        state, states = x.new_zeros(len(x), self.recurrent_projection.in_features), []
        gates = None if self.residual_logits is None else torch.sigmoid(self.residual_logits).unbind()
        for projected_input in self.input_projection(x).unbind(1):
            candidate = self.activation(projected_input + self.recurrent_projection(state))
            states.append(state := gates[0] * candidate + gates[1] * state if gates else candidate)
        return torch.stack(states, 1)


class FastRNN(nn.Module):
    """Stacked FastRNN layers with a linear head."""

    def __init__(self, input_size: int, hyperparameters: dict) -> None:
        """Build the network for `input_size` features from Morrow's `hyperparameters`."""
        super().__init__()
        self.cells = nn.Sequential()
        for layer_index in range(hyperparameters["layers"]):
            layer_parameters = {
                name[:-1]: value for name, value in hyperparameters.items() if name.endswith(str(layer_index))
            }
            cell = RecurrentLayer(
                input_size,
                input_size := layer_parameters["width"],
                nn.LeakyReLU(0.2),
                (layer_parameters["alpha"], layer_parameters["beta"]),
            )
            cell.input_projection.weight.data *= layer_parameters["input_gain"]
            cell.recurrent_projection.weight.data *= layer_parameters["recurrent_gain"]
            self.cells.extend([cell, nn.Dropout(hyperparameters["dropout"])])
        self.head = nn.Linear(input_size, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return one forecast per window of `x`, of shape (batch, steps, features)."""
        return self.head(self.cells(x)[:, -1])[:, 0]


class BiRNN(nn.Module):
    """A bidirectional RNN, built on `nn.RNN` wherever that supports the activation."""

    def __init__(self, input_size: int, hyperparameters: dict) -> None:
        """Build the network for `input_size` features from Morrow's `hyperparameters`."""
        super().__init__()
        width, self.layers = hyperparameters["hidden"], nn.ModuleList()
        for size in [input_size, *[2 * width] * (hyperparameters["layers"] - 1)]:
            if hyperparameters["activation"] == "sigmoid":
                self.layers.append(
                    nn.ModuleList(RecurrentLayer(size, width, torch.sigmoid) for _ in range(2))
                )
            else:
                self.layers.append(
                    nn.RNN(
                        size, width, 1, hyperparameters["activation"], batch_first=True, bidirectional=True
                    )
                )
        self.dropout, self.head = nn.Dropout(hyperparameters["dropout"]), nn.Linear(2 * width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return one forecast per window of `x`, of shape (batch, steps, features)."""
        for layer in self.layers:
            x = (
                layer(x)[0]
                if isinstance(layer, nn.RNN)
                else torch.cat([layer[0](x), layer[1](x.flip(1)).flip(1)], 2)
            )
            x = self.dropout(x)
        forwards, backwards = x.chunk(2, 2)
        return self.head(torch.cat([forwards[:, -1], backwards[:, 0]], 1))[:, 0]


def train_model(
    model: nn.Module, data: dict, hyperparameters: dict, epochs: int, report: Callable = lambda *_: None
) -> tuple[float, np.ndarray]:
    """Train `model` on `data` with `hyperparameters` for up to `epochs`, with early stopping.

    `report(error, epoch)` is called after each epoch. Return the best validation error and that
    epoch's test forecasts.
    """
    x, y, valid_x, valid_y, test_x = (
        torch.from_numpy(data[name]) for name in ("train_x", "train_y", "valid_x", "valid_y", "test_x")
    )
    optimiser_classes = {
        "adam": torch.optim.Adam,
        "rmsprop": torch.optim.RMSprop,
        "sgd": partial(torch.optim.SGD, momentum=0.9),
    }
    optimiser = optimiser_classes[hyperparameters["optimiser"]](
        model.parameters(), hyperparameters["learning_rate"]
    )
    best_error, best_epoch, best_model = 1e9, 0, copy.deepcopy(model)
    for epoch in range(1, epochs + 1):
        model.train()
        for batch_indices in torch.randperm(len(x)).split(hyperparameters["batch"]):
            optimiser.zero_grad()
            nn.functional.mse_loss(model(x[batch_indices]), y[batch_indices]).backward()
            optimiser.step()
        with torch.no_grad():
            error = nn.functional.mse_loss(model.eval()(valid_x), valid_y).nan_to_num(1e9).item()
        if error < best_error:
            best_error, best_epoch, best_model = error, epoch, copy.deepcopy(model)
        report(error, epoch)
        if epoch - best_epoch >= EARLY_STOPPING_FRACTION * epochs:
            break
    with torch.no_grad():
        return best_error, best_model.eval()(test_x).numpy() * data["test_scale"]


@contextmanager
def open_warm_pool() -> Iterator[ProcessPoolExecutor]:
    """Open a pool with one started process per core, which beats threads for small networks."""
    with ProcessPoolExecutor(CORE_COUNT, get_context("spawn"), _warm_up_worker) as pool:
        list(pool.map(sleep, [1] * 2 * CORE_COUNT))
        yield pool


def _warm_up_worker() -> None:
    """Limit a worker to one thread, and trigger the optimiser's lazy imports."""
    torch.set_num_threads(1)
    torch.optim.Adam(nn.Linear(1, 1).parameters())

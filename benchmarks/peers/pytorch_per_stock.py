"""One conventional PyTorch FastRNN per stock, trained in two processes."""

from functools import partial

import numpy as np
import torch

from benchmarks.measure import Measurement, measure_call, serve_measurement
from benchmarks.peers.pytorch_models import FastRNN, open_warm_pool, train_model


def fit_and_predict(hyperparameters: dict, epochs: int, seed: int, asset_arrays: dict) -> np.ndarray:
    """Train on `asset_arrays` with `hyperparameters`, `epochs` and `seed`; return test forecasts."""
    torch.manual_seed(seed)
    return train_model(
        FastRNN(asset_arrays["train_x"].shape[2], hyperparameters), asset_arrays, hyperparameters, epochs
    )[1]


def measure_peer(data: str, hyperparameters: dict, epochs: int, seed: int) -> Measurement:
    """Time per-stock training on the .npz file `data`, with `hyperparameters`, `epochs` and `seed`."""
    arrays = dict(np.load(data))
    arrays["test_oracle"] = arrays["oracle"]
    columns = [name for name in arrays if "_" in name]
    arrays_by_asset = [
        {name: arrays[name][arrays[name.partition("_")[0] + "_stock"] == asset_index] for name in columns}
        for asset_index in np.unique(arrays["test_stock"])
    ]
    oracle = np.concatenate([asset_arrays["test_oracle"] for asset_arrays in arrays_by_asset])
    with open_warm_pool() as pool:
        return measure_call(
            lambda: np.corrcoef(
                np.concatenate(
                    [*pool.map(partial(fit_and_predict, hyperparameters, epochs, seed), arrays_by_asset)]
                ),
                oracle,
            )[0, 1]
        )


if __name__ == "__main__":
    serve_measurement(measure_peer)

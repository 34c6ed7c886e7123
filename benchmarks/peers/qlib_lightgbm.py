"""qlib's LightGBM on Alpha158 features, with published hyperparameters, on Morrow's folds."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import qlib
from qlib.contrib.data.handler import Alpha158
from qlib.contrib.model.gbdt import LGBModel
from qlib.data.dataset import DatasetH
from qlib.workflow import R

from benchmarks.measure import Measurement, measure_call, serve_measurement

PUBLISHED_HYPERPARAMETERS = {
    "colsample_bytree": 0.8879,
    "learning_rate": 0.2,
    "subsample": 0.8789,
    "lambda_l1": 205.6999,
    "lambda_l2": 580.9768,
    "max_depth": 8,
    "num_leaves": 210,
}
VALIDATION_BARS, LABEL_BARS = 488, 2


def write_store(arrays: dict, store_directory: Path) -> None:
    """Write `arrays` to `store_directory` as a qlib calendar, instrument list and feature files."""
    dates, spans = pd.DatetimeIndex(arrays["dates"]).strftime("%Y-%m-%d"), []
    fields = {name: arrays[name] for name in ("open", "high", "low", "close", "volume")}
    fields["vwap"] = (fields["high"] + fields["low"] + fields["close"]) / 3
    for asset_index, is_member in enumerate(arrays["member"].T):
        (asset_directory := store_directory / "features" / f"s{asset_index}").mkdir(parents=True)
        for name, panel in fields.items():
            np.append(0, panel[:, asset_index]).astype("<f").tofile(asset_directory / f"{name}.day.bin")
        edges = np.flatnonzero(np.diff(is_member, prepend=False, append=False)).reshape(-1, 2)
        spans += [f"s{asset_index}\t{dates[start]}\t{dates[stop - 1]}" for start, stop in edges]
    for name, lines in {"calendars/day.txt": dates, "instruments/all.txt": spans}.items():
        (store_directory / name).parent.mkdir()
        (store_directory / name).write_text("\n".join(lines), encoding="utf-8")


def measure_peer(data: str, folds: list[list[int]], out: str, seed: int) -> Measurement:
    """Time a walk-forward over `folds` of the .npz file `data`, with `seed`; save scores to `out`.

    It runs in one process, so that all of its CPU time is counted.
    """
    arrays = dict(np.load(data))
    dates, scores = pd.DatetimeIndex(arrays["dates"]), np.full(arrays["close"].shape, np.nan)

    def run_walk_forward() -> float:
        handler = Alpha158(
            "all", dates[0], dates[-1], fit_start_time=dates[0], fit_end_time=dates[folds[0][0] - 1]
        )
        for start_index, end_index in folds:
            split = start_index - VALIDATION_BARS
            spans = {
                "train": (0, split - LABEL_BARS),
                "valid": (split, start_index - LABEL_BARS),
                "test": (start_index, end_index),
            }
            dataset = DatasetH(handler, {name: (dates[a], dates[b]) for name, (a, b) in spans.items()})
            model = LGBModel(**PUBLISHED_HYPERPARAMETERS, num_threads=1, seed=seed)
            model.fit(dataset, verbose_eval=0)
            predictions = model.predict(dataset)
            asset_indices = predictions.index.get_level_values("instrument").str[1:].astype(int)
            scores[dates.get_indexer(predictions.index.get_level_values("datetime")), asset_indices] = (
                predictions
            )
        return np.nan

    with tempfile.TemporaryDirectory() as temporary_directory:
        write_store(arrays, Path(temporary_directory))
        qlib.init(provider_uri=temporary_directory, kernels=1, logging_level=logging.ERROR)
        # Logging each tree's loss to MLflow is no part of the work that is compared.
        R.log_metrics = lambda **_: None
        measurement = measure_call(run_walk_forward)
    np.save(out, scores)
    return measurement


if __name__ == "__main__":
    serve_measurement(measure_peer)

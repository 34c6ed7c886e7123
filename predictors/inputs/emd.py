"""Empirical mode decomposition (EMD) of trailing windows.

Decomposing a whole series would be look-ahead, so each bar gets the last point of the decomposition
of the window that ends on it.
"""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from datafeeds.common.cache import Cache
from predictors.inputs.bars import Bars
from predictors.inputs.names import IMFS
from predictors.workers import Workers

EMD_WINDOW = 48
_SIFTING_ITERATIONS = 2
_WINDOWS_PER_BLOCK = 512  # Per task and cache entry, so appending bars recomputes only one block.
_BLOCKS_PER_BATCH = 64


def compute_trailing_modes(asset_bars: Sequence[Bars], workers: Workers, cache: Cache) -> list[np.ndarray]:
    """Return the modes of the log close, shape (bars, len(IMFS)), for each of `asset_bars`.

    The modes sum to zero at each bar. Blocks missing from `cache` are decomposed by `workers`.
    """
    sources = (Path(__file__).with_name(name).read_bytes() for name in ("emd.py", "sifting.py"))
    code = b"".join([*sources, version("EMD-signal").encode()])
    blocks_by_key: dict[str, np.ndarray] = {}
    keys_by_asset = []
    for bars in asset_bars:
        blocks = _split_into_blocks(bars["close"])
        keys = [hashlib.sha256(code + block.tobytes()).hexdigest() for block in blocks]
        blocks_by_key.update(zip(keys, blocks, strict=True))
        keys_by_asset.append(keys)
    modes = {key: entry["modes"] for key in blocks_by_key if (entry := cache.load(f"emd/{key}"))}
    missing_keys = [key for key in blocks_by_key if key not in modes]
    for offset in range(0, len(missing_keys), _BLOCKS_PER_BATCH):
        batch_keys = missing_keys[offset : offset + _BLOCKS_PER_BATCH]
        batch_modes = workers.map(_decompose_block, None, [blocks_by_key[key] for key in batch_keys])
        for key, block_modes in zip(batch_keys, batch_modes, strict=True):
            modes[key] = block_modes
            cache.store(f"emd/{key}", {"modes": block_modes})
    padding = np.full((EMD_WINDOW - 1, len(IMFS)), np.nan)
    return [
        np.concatenate([padding, *(modes[key] for key in keys)])[: len(bars)]
        for bars, keys in zip(asset_bars, keys_by_asset, strict=True)
    ]


def _split_into_blocks(close: np.ndarray) -> list[np.ndarray]:
    """Split `close` into overlapping slices of at most `_WINDOWS_PER_BLOCK` windows."""
    starts = range(0, len(close) - EMD_WINDOW + 1, _WINDOWS_PER_BLOCK)
    return [close[start : start + _WINDOWS_PER_BLOCK + EMD_WINDOW - 1] for start in starts]


def _decompose_block(_: None, close: np.ndarray) -> np.ndarray:
    """Return the last point of each mode for each window of `close`, shape (windows, len(IMFS))."""
    from predictors.inputs.sifting import FastSplineEMD

    decomposer = FastSplineEMD(FIXE=_SIFTING_ITERATIONS)
    windows = sliding_window_view(close, EMD_WINDOW)
    modes = np.zeros((len(windows), len(IMFS)))
    for window_index, log_prices in enumerate(np.log(windows / windows[:, -1:])):
        if std := log_prices.std():
            # PyEMD's thresholds are absolute, and the number of modes that it finds varies.
            decomposer.emd(log_prices / std, max_imf=len(IMFS) - 1)
            imfs, residue = decomposer.get_imfs_and_residue()
            modes[window_index, : len(imfs)] = imfs[:, -1] * std
            modes[window_index, -1] = residue[-1] * std
    return modes

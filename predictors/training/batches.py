"""Mini-batches for a stack of networks, gathered from a feature table that stays on the device."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from predictors.factors.normalization import QUANTIZATION_STEP
from predictors.inputs.feature_table import FeatureTable
from predictors.inputs.samples import Samples, get_table_rows
from predictors.training.backend import Tensor, torch

_SAMPLES_PER_DRAW = 8192  # Each member's row indices and labels are drawn on the host, this many at a time.
EVALUATION_BATCH_SIZE = 512

type TargetGetter = Callable[[Samples], np.ndarray]
"""Returns the tradable labels of some samples, shape (samples, horizons)."""


class Batch(NamedTuple):
    """One mini-batch for every member of a stack.

    `inputs` has shape (members, inputs, bars, batch). `target` is the scaled next close, and `scale`
    and `centre` are its scaling; each has shape (members, batch).
    """

    inputs: Tensor
    target: Tensor
    scale: Tensor
    centre: Tensor
    factors: Tensor
    """Shape (members, factors, batch)."""
    tradable_targets: Tensor
    """Shape (members, horizons, batch), NaN where there is no label."""


class _DeviceTable(NamedTuple):
    """The two large arrays of a `FeatureTable`. On the CPU, the tensors share their memory."""

    window_features: Tensor
    quantized_factors: Tensor


_DEVICE_TABLES: WeakKeyDictionary[FeatureTable, dict[str, _DeviceTable]] = WeakKeyDictionary()


class ShuffledSamples:
    """One member's endless stream of training `samples`, reshuffled from `seed` after every pass.

    A batch has `batch_size` samples, and `get_targets` gives their tradable labels.
    """

    def __init__(self, samples: Samples, get_targets: TargetGetter, seed: int, batch_size: int) -> None:
        self._samples, self.get_targets, self.batch_size = samples, get_targets, batch_size
        self._index_stream = iter_shuffled_indices(len(samples), batch_size, seed)

    def draw_samples(self, batch_count: int) -> Samples:
        """Return the samples of the next `batch_count` batches."""
        return self._samples[np.concatenate([*islice(self._index_stream, batch_count)])]


def iter_shuffled_batches(
    streams: Sequence[ShuffledSamples], batch_count: int, extra_bars: int, device: str
) -> Iterator[Batch]:
    """Yield the next `batch_count` batches of the members' `streams`, which share a table, on `device`.

    If `extra_bars` is 1, each window also holds the bar that is forecast.
    """
    batch_size, target_getters = streams[0].batch_size, [stream.get_targets for stream in streams]
    draw_count = max(1, _SAMPLES_PER_DRAW // batch_size)
    for start in range(0, batch_count, draw_count):
        drawn_samples = [stream.draw_samples(min(draw_count, batch_count - start)) for stream in streams]
        yield from _gather_batches(drawn_samples, target_getters, batch_size, extra_bars, device)


def iter_ordered_batches(
    member_samples: Sequence[Samples],
    extra_bars: int,
    device: str,
    get_targets: TargetGetter = lambda samples: samples.tradable_targets,
) -> Iterator[tuple[Batch, Tensor]]:
    """Yield every sample of `member_samples` once, in order, as (batch, mask) on `device`.

    The mask has shape (members, batch), and is false where a member has no more samples. If
    `extra_bars` is 1, each window also holds the bar that is forecast. `get_targets` gives the labels.
    """
    sample_indices = np.arange(max(map(len, member_samples)))
    masks = np.stack([sample_indices < len(samples) for samples in member_samples])
    batches = _gather_batches(
        [samples[sample_indices % len(samples)] for samples in member_samples],
        [get_targets] * len(member_samples),
        EVALUATION_BATCH_SIZE,
        extra_bars,
        device,
    )
    return zip(batches, torch.from_numpy(masks).to(device).split(EVALUATION_BATCH_SIZE, 1), strict=True)


def iter_shuffled_indices(sample_count: int, chunk_size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield `chunk_size` indices at a time from permutations of `sample_count` samples, drawn from `seed`."""
    rng = np.random.default_rng([seed, 2])
    pending_indices = np.empty(0, int)
    while True:
        while len(pending_indices) < chunk_size:
            pending_indices = np.concatenate([pending_indices, rng.permutation(sample_count)])
        yield pending_indices[:chunk_size]
        pending_indices = pending_indices[chunk_size:]


def gather_factors(member_samples: Sequence[Samples], batch_size: int, device: str) -> Iterator[Tensor]:
    """Yield the factors of the equally long `member_samples` on `device`, as (members, factors, batch).

    Each batch but the last has `batch_size` samples.
    """
    table, row_indices = _stack_row_indices(member_samples)
    factors = _get_device_table(table, device).quantized_factors
    for rows in torch.from_numpy(table.factor_row_indices[row_indices]).to(device).split(batch_size, 1):
        values = factors.index_select(0, rows.flatten()).float().mul_(QUANTIZATION_STEP)
        yield values.unflatten(0, rows.shape).transpose(1, 2)


def _gather_windows(
    member_samples: Sequence[Samples], batch_size: int, extra_bars: int, device: str
) -> Iterator[Tensor]:
    """Yield the windows of the equally long `member_samples`, as (members, inputs, bars, batch)."""
    table, row_indices = _stack_row_indices(member_samples)
    features = _get_device_table(table, device).window_features
    offsets = torch.arange(1 - table.window, 1 + extra_bars, device=device)[:, None]
    for last_rows in torch.from_numpy(row_indices).to(device).split(batch_size, 1):
        rows = last_rows[:, None] + offsets
        windows = features.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        if table.target.scaled_by == "window range":
            low = windows.nan_to_num(torch.inf).amin(1, keepdim=True)
            high = windows.nan_to_num(-torch.inf).amax(1, keepdim=True)
            windows = ((windows - low) / (high - low)).nan_to_num_()
        yield windows.permute(0, 3, 1, 2)


def _gather_batches(
    member_samples: Sequence[Samples],
    target_getters: Sequence[TargetGetter],
    batch_size: int,
    extra_bars: int,
    device: str,
) -> Iterator[Batch]:
    """Split the equally long `member_samples` into consecutive batches of at most `batch_size`."""
    labels = np.stack(
        [
            np.vstack([samples.labels.T, get_targets(samples).T])
            for samples, get_targets in zip(member_samples, target_getters, strict=True)
        ]
    )
    for windows, factors, batch_labels in zip(
        _gather_windows(member_samples, batch_size, extra_bars, device),
        gather_factors(member_samples, batch_size, device),
        torch.from_numpy(labels).to(device).split(batch_size, 2),
        strict=True,
    ):
        target, scale, centre = batch_labels[:, :3].unbind(1)
        yield Batch(windows, target, scale, centre, factors, batch_labels[:, 3:])


def _stack_row_indices(member_samples: Sequence[Samples]) -> tuple[FeatureTable, np.ndarray]:
    """Return the table that `member_samples` share, and their row indices, shape (members, samples)."""
    tables, row_indices = zip(*map(get_table_rows, member_samples), strict=True)
    return tables[0], np.stack(row_indices)


def _get_device_table(table: FeatureTable, device: str) -> _DeviceTable:
    """Return the arrays of `table` on `device`, where they stay while `table` exists."""
    tables_by_device = _DEVICE_TABLES.setdefault(table, {})
    if device not in tables_by_device:
        arrays = table.window_features, table.factors.quantized_values
        # Unlike `from_numpy`, `from_dlpack` accepts the read-only arrays that workers share.
        tables_by_device[device] = _DeviceTable(*(torch.from_dlpack(array).to(device) for array in arrays))
    return tables_by_device[device]

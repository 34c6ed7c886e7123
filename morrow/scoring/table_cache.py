"""Caches the tables on a run's forecasts, which a rerun with other costs or strategies leaves unchanged."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from datafeeds.common.cache import Cache, NullCache
from morrow.pipeline.stages import PipelineOutput
from morrow.runtime.fingerprint import hash_forecasting_code, hash_source_code, hash_values

Tables = dict[str, pd.DataFrame]
_SCORING_MODULES = (
    "morrow.scoring",
    "morrow.metrics",
    "datafeeds.trading",
    "datafeeds.market",
    "datafeeds.forecasts",
)


class ForecastTableCache:
    """The entries of `cache` for the forecasts and the market of `output`, in Arrow's stream format."""

    def __init__(self, cache: Cache, output: PipelineOutput) -> None:
        self._cache, self._key = cache, "" if isinstance(cache, NullCache) else _hash_inputs(output)

    def get_or_compute(self, name: str, compute: Callable[[], Tables]) -> Tables:
        """Return the tables stored under `name`, or else call `compute` and store its result."""
        if not self._key:
            return compute()
        key = f"tables/{self._key}/{name}"
        if (entry := self._cache.load(key)) is not None:
            return {
                table: pa.ipc.open_stream(pa.py_buffer(data)).read_pandas() for table, data in entry.items()
            }
        tables = compute()
        self._cache.store(key, {table: _serialize_table(frame) for table, frame in tables.items()})
        return tables


def _serialize_table(frame: pd.DataFrame) -> np.ndarray:
    """Return the bytes of `frame` as an Arrow stream."""
    table, sink = pa.Table.from_pandas(frame, nthreads=1), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _hash_inputs(output: PipelineOutput) -> str:
    """Return a hash of the code and the exact values in `output` that determine the tables."""
    market, costs, settings = output.market, output.costs, output.settings
    forecasts = [prediction.forecasts for prediction in output.predictions]
    return hash_values(
        [hash_forecasting_code(), hash_source_code(*_SCORING_MODULES)],
        [market.get_panels(), market.later_splits, market.symbols, dict(market.sectors)],
        [market.dates.asi8, str(market.dates.dtype), float(market.periods_per_year)],
        [
            (
                entry.predictor,
                int(entry.start_index),
                entry.returns,
                str(list(entry.tradable)),
                *entry.tradable.values(),
            )
            for entry in forecasts
        ],
        [costs.conditions.fill, int(costs.first_index), np.array(output.fold_start_indices)],
        [output.repeats, settings.seed, settings.tries],
    )

"""Small tasks are sent to the workers in batches."""

import numpy as np

from morrow.pipeline.walk_forward import runner
from morrow.runtime.pool import WorkerPool
from tests.markets import make_random_market
from tests.walk_forward import run_walk_forward


def test_batching_per_stock_tasks_reduces_messages_and_preserves_results(monkeypatch):
    sent_batches, map_unordered = [], WorkerPool.map_unordered
    monkeypatch.setattr(
        WorkerPool,
        "map_unordered",
        lambda pool, *arguments: sent_batches.extend(arguments[2]) or map_unordered(pool, *arguments),
    )
    market, options = make_random_market(30, 300), {"per_stock": True, "features": "paper"}
    batched, batched_message_count = run_walk_forward(market, "ridge", 250, **options), len(sent_batches)
    monkeypatch.setattr(runner, "_MAX_BATCH_SIZE", 1)
    unbatched = run_walk_forward(market, "ridge", 250, **options)
    assert batched_message_count < (len(sent_batches) - batched_message_count) / 5
    np.testing.assert_array_equal(batched.forecasts.returns, unbatched.forecasts.returns)
    assert batched.importance == unbatched.importance
